// The slots. The invariant: a payload, in a packet or a slot, is exactly the sum of the clients in
// its set. Two are added only when their tags match and their sets are disjoint.

#define SLOT_COUNT (JOB_COUNT * SLOTS_PER_JOB)

control Aggregation(inout headers_t hdr, inout metadata_t meta, in bit<32> slot) {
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
    // The slot emits when it holds these clients. Empty once it has.
    @name(".slot_awaited") register<set_t>(SLOT_COUNT) slot_awaited;
    @name(".slot_check") register<bit<64>>(SLOT_COUNT) slot_check;
#define WORD_REGISTER(i) register<word_t>(SLOT_COUNT) slot_word##i;
    FOR_EACH_WORD(WORD_REGISTER)

    Window() window;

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
        round_id_t held_round;
        turn_t held_turn;
        slot_round.read(held_round, slot);
        slot_turn.read(held_turn, slot);
        bool proceed = held_round == hdr.tag.round_id && held_turn == hdr.tag.turn;

        // Most data finds its own tag in the slot, which the window has admitted before.
        if (!proceed || hdr.order.isValid() || (hdr.tag.flags & FLAG_AROUND) != 0) {
            bool inside;
            set_t live;
            window.apply(hdr, meta.job.index, inside, live);
            if (hdr.tag.kind == KIND_GRANT) {
                proceed = false;
            } else if ((hdr.tag.flags & FLAG_AROUND) != 0) {
                proceed = false;
                passed_around.count(0);
            } else if (!inside) {
                proceed = false;
                passed_outside_window.count(0);
            } else if (held_round != hdr.tag.round_id || held_turn < hdr.tag.turn) {
                proceed = true;
                slot_round.write(slot, hdr.tag.round_id);
                slot_turn.write(slot, hdr.tag.turn);
                slot_held.write(slot, 0);
                live = live & meta.job.subtree;
                slot_awaited.write(slot, live);
            } else if (!proceed) {
                passed_slot_taken.count(0);
            }
        }

        if (proceed) {
            set_t held;
            slot_held.read(held, slot);
            if (hdr.sum.isValid()) {
                bool disjoint = (held & hdr.clients.set) == 0;
                if (disjoint) {
                    if (held == 0) {
                        store_sum();
                        stored.count(0);
                    } else {
                        add_sum();
                        merged.count(0);
                    }
                    held = held | hdr.clients.set;
                    slot_held.write(slot, held);
                } else {
                    duplicates.count(0);
                }

                set_t awaited;
                slot_awaited.read(awaited, slot);
                if ((awaited & held) == awaited && awaited != 0) {
                    if (!disjoint) {
                        load_sum();
                    }
                    hdr.clients.set = held;
                    slot_awaited.write(slot, 0);
                    emitted.count(0);
                } else {
                    meta.consumed = true;
                }
            } else {
                // A repair request. From now on the slot collects exactly the wanted clients:
                // the others are dead, or a node above holds them.
                hdr.clients.set = hdr.clients.set & meta.job.subtree;
                slot_awaited.write(slot, hdr.clients.set);
                if ((held & hdr.clients.set) != held) {
                    // A sum cannot be taken apart, and this one would overlap with one above.
                    held = 0;
                    slot_held.write(slot, held);
                }
                if (held == hdr.clients.set) {
                    // BMv2 cannot grow a request into a reply. Leave the lowest client unstruck,
                    // so that its duplicate carries the sum out again.
                    hdr.clients.set = held & (~held + 1);
                } else {
                    hdr.clients.set = hdr.clients.set & ~held;
                }
                meta.order_changed = true;
                hdr.udp.checksum = 0;
                repairs.count(0);
            }
        }
    }
}
