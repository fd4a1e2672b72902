// The CRC that covers every header field of a downstream packet. Calling hash() instead would copy
// the fields into metadata, which BMv2 clears for every packet and clones for every copy.
// Forwarding patches the IPv4 checksum, and hosts verify it.

#define ORDER_FIELDS \
    { hdr.tag.version, hdr.tag.kind, hdr.tag.job, hdr.tag.round_id, hdr.tag.turn, \
      hdr.tag.flags, hdr.tag.epoch, hdr.tag.token, hdr.clients.set, hdr.order.limit }

control VerifyCrc(inout headers_t hdr, inout metadata_t meta) {
    apply {
        verify_checksum(hdr.order.isValid(), ORDER_FIELDS, hdr.order.crc, HashAlgorithm.crc32);
    }
}

control UpdateCrc(inout headers_t hdr, inout metadata_t meta) {
    apply {
        update_checksum(meta.order_changed, ORDER_FIELDS, hdr.order.crc, HashAlgorithm.crc32);
    }
}
