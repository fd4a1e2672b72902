// Each job's current round, chunk limit and live clients. Only the server's packets set them, so
// stray data cannot take a slot: outside the window it passes by.

control Window(in headers_t hdr, in bit<32> job, out bool inside, out set_t live) {
    @name(".job_round") register<round_id_t>(JOB_COUNT) job_round;
    @name(".job_limit") register<bit<32>>(JOB_COUNT) job_limit;
    @name(".job_live") register<set_t>(JOB_COUNT) job_live;

    apply {
        round_id_t current;
        bit<32> limit;
        job_round.read(current, job);
        job_limit.read(limit, job);

        if (hdr.order.isValid()) {
            // Incarnations are random, so any other one counts as newer.
            bool newer_round = INCARNATION(hdr.tag.round_id) != INCARNATION(current)
                || hdr.tag.round_id > current;
            bool further = hdr.tag.round_id == current && hdr.order.limit >= limit;
            bool is_grant = hdr.tag.kind == KIND_GRANT;
            if (further || (is_grant && newer_round)) {
                current = hdr.tag.round_id;
                limit = hdr.order.limit;
                job_round.write(job, current);
                job_limit.write(job, limit);
                if (is_grant) {
                    job_live.write(job, hdr.clients.set);
                }
            }
        }

        job_live.read(live, job);
        inside = hdr.tag.round_id == current && CHUNK(hdr.tag.turn) < limit;
    }
}
