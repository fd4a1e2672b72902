// Ordinary IPv4 unicast and multicast. A switch that is not programmable uses only this.

control Forwarding(inout headers_t hdr, inout standard_metadata_t standard) {
    @name(".forwarded") counter(1, CounterType.packets) forwarded;
    @name(".dropped_ttl") counter(1, CounterType.packets) dropped_ttl;
    @name(".dropped_no_route") counter(1, CounterType.packets) dropped_no_route;
    @name(".dropped_reverse_path") counter(1, CounterType.packets) dropped_reverse_path;

    port_t group_uplink = 0;

    @name(".to_port")
    action to_port(port_t port, mac_t next_mac) {
        standard.egress_spec = port;
        hdr.ethernet.destination = next_mac;
        forwarded.count(0);
    }

    @name(".to_group")
    action to_group(bit<16> group, port_t uplink) {
        standard.mcast_grp = group;
        group_uplink = uplink;
    }

    @name(".no_route")
    action no_route() {
        mark_to_drop(standard);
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
            DROP(dropped_ttl);
        }
        // The incremental update of RFC 1624, which also holds for a header with options.
        hdr.ipv4.ttl = hdr.ipv4.ttl - 1;
        bit<1> carry = (bit<1>) (hdr.ipv4.checksum >= 0xFEFF);
        hdr.ipv4.checksum = hdr.ipv4.checksum + 0x0100 + (bit<16>) carry;
        switch (routes.apply().action_run) {
            to_group: {
                // Any multicast router's reverse-path check. Two trees can overlap without a loop.
                if (standard.ingress_port != group_uplink) {
                    DROP(dropped_reverse_path);
                }
                forwarded.count(0);
            }
        }
    }
}
