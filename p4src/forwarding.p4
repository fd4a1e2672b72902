// Ordinary IPv4 unicast and multicast. A switch that is not programmable uses only this.

control Forwarding(inout headers_t hdr, inout metadata_t meta,
                   inout standard_metadata_t standard) {
    @name(".forwarded") counter(1, CounterType.packets) forwarded;
    @name(".dropped_ttl") counter(1, CounterType.packets) dropped_ttl;
    @name(".dropped_no_route") counter(1, CounterType.packets) dropped_no_route;
    @name(".dropped_reverse_path") counter(1, CounterType.packets) dropped_reverse_path;

    @name(".to_port")
    action to_port(port_t port, mac_t next_mac) {
        standard.egress_spec = port;
        hdr.ethernet.destination = next_mac;
        forwarded.count(0);
    }

    @name(".to_group")
    action to_group(bit<16> group, port_t uplink) {
        // The reverse-path check of any multicast router. Two trees can overlap without a loop.
        if (standard.ingress_port == uplink) {
            standard.mcast_grp = group;
            forwarded.count(0);
        } else {
            meta.consumed = true;
            dropped_reverse_path.count(0);
        }
    }

    @name(".no_route")
    action no_route() {
        meta.consumed = true;
        dropped_no_route.count(0);
    }

    @name(".routes")
    table routes {
        key = { hdr.ipv4.destination: lpm @name("destination"); }
        actions = { to_port; to_group; @defaultonly no_route; }
        const default_action = no_route;
        size = ROUTE_COUNT;
    }

    apply {
        if (hdr.ipv4.ttl <= 1) {
            meta.consumed = true;
            dropped_ttl.count(0);
        } else {
            // The incremental update of RFC 1624, which also holds for a header with options.
            hdr.ipv4.ttl = hdr.ipv4.ttl - 1;
            if (hdr.ipv4.checksum >= 0xFEFF) {
                hdr.ipv4.checksum = hdr.ipv4.checksum + 0x0101;
            } else {
                hdr.ipv4.checksum = hdr.ipv4.checksum + 0x0100;
            }
            routes.apply();
        }
    }
}
