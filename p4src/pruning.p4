// Multicast copies go only down the branches that lead to a client in the packet's set.

control Pruning(inout headers_t hdr, inout metadata_t meta, inout standard_metadata_t standard) {
    @name(".dropped_pruned") counter(1, CounterType.packets) dropped_pruned;

    bool wanted;

    @name(".leads_to")
    action leads_to(set_t clients) {
        wanted = (hdr.clients.set & clients) != 0;
    }

    @name(".leads_nowhere")
    action leads_nowhere() {
        wanted = false;
    }

    @name(".branches_out")
    table branches_out {
        key = {
            hdr.tag.job: exact @name("job");
            standard.egress_port: exact @name("port");
        }
        actions = { leads_to; @defaultonly leads_nowhere; }
        const default_action = leads_nowhere;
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
                DROP(dropped_pruned);
            }
        }
    }
}
