// Finds the packet's job, and drops what cannot belong to it.

control Admission(inout headers_t hdr, inout metadata_t meta,
                  inout standard_metadata_t standard) {
    @name(".passed_unknown_job") counter(1, CounterType.packets) passed_unknown_job;
    @name(".passed_not_aggregator") counter(1, CounterType.packets) passed_not_aggregator;
    @name(".dropped_wrong_port") counter(1, CounterType.packets) dropped_wrong_port;
    @name(".dropped_bad_crc") counter(1, CounterType.packets) dropped_bad_crc;

    bool plausible;

    @name(".relay")
    action relay(port_t uplink, bit<16> epoch) {
        meta.job.known = true;
        meta.job.uplink = uplink;
        meta.job.epoch = epoch;
    }

    @name(".aggregate")
    action aggregate(port_t uplink, bit<16> epoch, bit<32> index, set_t subtree) {
        meta.job.known = true;
        meta.job.uplink = uplink;
        meta.job.epoch = epoch;
        meta.job.aggregates = true;
        meta.job.index = index;
        meta.job.slot = index * SLOTS_PER_JOB + (CHUNK(hdr.tag.turn) & (SLOTS_PER_JOB - 1));
        meta.job.subtree = subtree;
    }

    @name(".unknown_job")
    action unknown_job() {
        passed_unknown_job.count(0);
    }

    @name(".jobs")
    table jobs {
        key = { hdr.tag.job: exact @name("job"); }
        actions = { relay; aggregate; @defaultonly unknown_job; }
        const default_action = unknown_job;
        size = JOB_ENTRY_COUNT;
    }

    @name(".accept_from")
    action accept_from(set_t clients) {
        plausible = hdr.clients.set != 0 && (hdr.clients.set & clients) == hdr.clients.set;
    }

    @name(".accept_none")
    action accept_none() {
        plausible = false;
    }

    @name(".branches_in")
    table branches_in {
        key = {
            hdr.tag.job: exact @name("job");
            standard.ingress_port: exact @name("port");
        }
        actions = { accept_from; @defaultonly accept_none; }
        const default_action = accept_none;
        size = BRANCH_COUNT;
    }

    apply {
        if (jobs.apply().hit) {
            if (hdr.sum.isValid()) {
                branches_in.apply();
                if (!plausible) {
                    DROP(dropped_wrong_port);
                } else if (!meta.job.aggregates) {
                    passed_not_aggregator.count(0);
                }
            } else if (standard.ingress_port != meta.job.uplink) {
                // Only the server's side of the tree may set a round or a window.
                DROP(dropped_wrong_port);
            } else if (standard.checksum_error == 1) {
                DROP(dropped_bad_crc);
            }
        }
    }
}
