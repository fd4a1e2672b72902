// fedswitch for v1model. This file only orders the controls; read them in the order included.

#include <core.p4>
#include <v1model.p4>

#include "sizes.p4"
#include "headers.p4"
#include "parser.p4"
#include "checksums.p4"
#include "admission.p4"
#include "window.p4"
#include "aggregation.p4"
#include "forwarding.p4"
#include "pruning.p4"
#include "probing.p4"

control Steps(inout headers_t hdr, inout metadata_t meta, inout standard_metadata_t standard) {
    @name(".dropped_truncated") counter(1, CounterType.packets) dropped_truncated;
    @name(".dropped_not_ipv4") counter(1, CounterType.packets) dropped_not_ipv4;

    Admission() admission;
    Aggregation() aggregation;
    Forwarding() forwarding;
    Probing() probing;

    apply {
        if (standard.parser_error != error.NoError) {
            meta.consumed = true;
            dropped_truncated.count(0);
        } else if (hdr.ipv4.isValid()) {
            if (hdr.clients.isValid()) {
                admission.apply(hdr, meta, standard);
                if (meta.job.aggregates && !meta.consumed
                        && hdr.tag.kind != KIND_MODEL && hdr.tag.kind != KIND_POLL) {
                    aggregation.apply(hdr, meta, meta.job.slot);
                }
            }
            if (!meta.consumed) {
                forwarding.apply(hdr, meta, standard);
            }
        } else if (hdr.probe.isValid()) {
            probing.apply(hdr.probe, meta, standard);
        } else {
            meta.consumed = true;
            dropped_not_ipv4.count(0);
        }
        if (meta.consumed) {
            mark_to_drop(standard);
        }
    }
}

V1Switch(Parse(), VerifyCrc(), Steps(), Pruning(), UpdateCrc(), Deparse()) main;
