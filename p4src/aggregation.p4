// The slots. The invariant: a payload, in a packet or a slot, is exactly the sum of the clients in
// its set. Two are added only when their tags match and their sets are disjoint.

#define SLOT_COUNT (JOB_COUNT * SLOTS_PER_JOB)

control Aggregation(inout headers_t hdr, inout metadata_t meta) {
    // Each data packet inside the window counts once in these four...
    @name(".stored") counter(1, CounterType.packets) stored;
    @name(".merged") counter(1, CounterType.packets) merged;
    @name(".duplicates") counter(1, CounterType.packets) duplicates;
    @name(".passed_slot_taken") counter(1, CounterType.packets) passed_slot_taken;
    // ...and also here if it left with the slot's whole sum.
    @name(".emitted") counter(1, CounterType.packets) emitted;
    @name(".passed_around") counter(1, CounterType.packets) passed_around;
    @name(".passed_outside_window") counter(1, CounterType.packets) passed_outside_window;
    @name(".repairs") counter(1, CounterType.packets) repairs;

    @name(".slot_round") register<round_id_t>(SLOT_COUNT) slot_round;
    @name(".slot_turn") register<turn_t>(SLOT_COUNT) slot_turn;
    @name(".slot_held") register<set_t>(SLOT_COUNT) slot_held;
    // Clients that the last repair request did not ask for, because a node above holds them.
    @name(".slot_skipped") register<set_t>(SLOT_COUNT) slot_skipped;
    @name(".slot_sent") register<bit<1>>(SLOT_COUNT) slot_sent;
    @name(".slot_check") register<bit<64>>(SLOT_COUNT) slot_check;
#define WORD_REGISTER(i) register<word_t>(SLOT_COUNT) slot_word##i;
    FOR_EACH_WORD(WORD_REGISTER)

    Window() window;

    bit<32> slot;
    bit<64> check;
    word_t word;

#define STORE_WORD(i) slot_word##i.write(slot, hdr.sum.word##i);
    action store_sum() {
        slot_check.write(slot, hdr.sum.check);
        FOR_EACH_WORD(STORE_WORD)
    }

#define ADD_WORD(i) slot_word##i.read(word, slot); hdr.sum.word##i = hdr.sum.word##i + word;
    action add_sum() {
        slot_check.read(check, slot);
        hdr.sum.check = hdr.sum.check + check;
        FOR_EACH_WORD(ADD_WORD)
        store_sum();
    }

#define LOAD_WORD(i) slot_word##i.read(hdr.sum.word##i, slot);
    action load_sum() {
        slot_check.read(hdr.sum.check, slot);
        FOR_EACH_WORD(LOAD_WORD)
    }

    apply {
        round_id_t round_id = hdr.tag.job ++ hdr.tag.incarnation ++ hdr.tag.round;
        turn_t turn = hdr.tag.chunk ++ hdr.tag.attempt;
        bool inside;
        set_t live;
        window.apply(hdr, meta.job.index, round_id, inside, live);

        bool is_data = hdr.sum.isValid();
        if (hdr.tag.kind == KIND_GRANT) {
            return;
        }
        if ((hdr.tag.flags & FLAG_AROUND) != 0) {
            passed_around.count(0);
            return;
        }
        if (!inside) {
            passed_outside_window.count(0);
            return;
        }

        round_id_t held_round;
        turn_t held_turn;
        slot = meta.job.index * SLOTS_PER_JOB + (hdr.tag.chunk & (SLOTS_PER_JOB - 1));
        slot_round.read(held_round, slot);
        slot_turn.read(held_turn, slot);
        if (held_round != round_id || held_turn < turn) {
            slot_round.write(slot, round_id);
            slot_turn.write(slot, turn);
            slot_held.write(slot, 0);
            slot_skipped.write(slot, 0);
            slot_sent.write(slot, 0);
        } else if (held_turn > turn) {
            passed_slot_taken.count(0);
            return;
        }

        set_t held;
        slot_held.read(held, slot);
        if (is_data) {
            bool disjoint = (held & hdr.clients.set) == 0;
            if (held == 0) {
                store_sum();
                stored.count(0);
            } else if (disjoint) {
                add_sum();
                merged.count(0);
            } else {
                duplicates.count(0);
            }
            if (disjoint) {
                held = held | hdr.clients.set;
                slot_held.write(slot, held);
            }

            set_t skipped;
            bit<1> sent;
            slot_skipped.read(skipped, slot);
            slot_sent.read(sent, slot);
            if (sent == 0 && (meta.job.subtree & live & ~(held | skipped)) == 0) {
                if (!disjoint) {
                    load_sum();
                }
                hdr.clients.set = held;
                slot_sent.write(slot, 1);
                emitted.count(0);
            } else {
                meta.consumed = true;
            }
        } else {
            // A repair request: from now on the slot collects exactly the wanted clients.
            set_t wanted = hdr.clients.set & meta.job.subtree;
            if ((held & ~wanted) != 0) {
                // A sum cannot be taken apart, and this one would overlap with one above.
                held = 0;
                slot_held.write(slot, held);
            }
            slot_skipped.write(slot, ~wanted);
            slot_sent.write(slot, 0);
            if (held == wanted) {
                // BMv2 cannot grow a request into a reply. Leave the lowest client unstruck,
                // so that its duplicate carries the sum out again.
                hdr.clients.set = wanted & (~wanted + 1);
            } else {
                hdr.clients.set = wanted & ~held;
            }
            ORDER_CRC(hdr.order.crc);
            hdr.udp.checksum = 0;
            repairs.count(0);
        }
    }
}
