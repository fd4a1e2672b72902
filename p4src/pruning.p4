// Multicast copies go only down the branches that lead to a client in the packet's set.

control Pruning(inout headers_t hdr, inout metadata_t meta, inout standard_metadata_t standard) {
    @name(".dropped_pruned") counter(1, CounterType.packets) dropped_pruned;

    bool wanted = false;

    @name(".leads_to")
    action leads_to(set_t clients) {
        wanted = (hdr.clients.set & clients) != 0;
    }

    @name(".branches_out")
    table branches_out {
        key = {
            hdr.tag.job: exact @name("job");
            standard.egress_port: exact @name("port");
        }
        actions = { leads_to; @defaultonly NoAction; }
        const default_action = NoAction;
        size = BRANCH_COUNT;
    }

    apply {
        if (standard.mcast_grp != 0) {
            if (hdr.order.isValid() && meta.job.known) {
                branches_out.apply();
            } else {
                wanted = standard.egress_port != standard.ingress_port;
            }
            if (!wanted) {
                mark_to_drop(standard);
                dropped_pruned.count(0);
            }
        }
    }
}
