"""One small network in every graph format. A degree of the equator is 111.195 km."""

import json

PLACES = {"Aa": (0.5, 0.0), "Bé": (1.5, 0.0), "Cc": (4.5, 0.0)}
DELAYS = {("Aa", "Bé"): 111.195 / 200, ("Bé", "Cc"): 3 * 111.195 / 200}


def _each(template):
    return "".join(template.format(name, *place) for name, place in PLACES.items())


def _links(template):
    return "".join(template.format(*ends) for ends in DELAYS)


FILES = {
    "zoo.graphml": '<?xml version="1.0" encoding="utf-8"?>\n'
    '<graphml xmlns="http://graphml.graphdrawing.org/xmlns">\n'
    '<key id="x" for="node" attr.name="Longitude"/>\n'
    '<key id="y" for="node" attr.name="Latitude"><default>0</default></key>\n<graph>\n'
    + _each('<node id="{}"><data key="x">{}</data></node>\n')
    + _links('<edge source="{}" target="{}"/>\n')
    + "</graph>\n</graphml>\n",
    "zoo.gml": '# A comment\nCreator "[a] # b"\ngraph [\n'
    + _each('node [ id "{}" Longitude {} Latitude {} graphics [ label "no" ] ]\n')
    + _links('edge [ source "{}" target "{}" ]\n')
    + "]\n",
    "sndlib.txt": "?SNDlib native format; type: network; version: 1.0\n# LINKS (\nNODES (\n"
    + _each("  {} ( {} {} )\n")
    + ")\nLINKS (\n"
    + _links("  L ( {} {} ) 0.00 0.00 0.00 0.00 ( 40.00 1.00 )\n")
    + ")\nDEMANDS (\n  D ( Aa Cc ) 1 5.00 UNLIMITED\n)\n",
    "sndlib.xml": '<network xmlns="http://sndlib.zib.de/network"><networkStructure>\n'
    '<nodes coordinatesType="geographical">\n'
    + _each('<node id="{}"><coordinates><x>{}</x><y>{}</y></coordinates></node>\n')
    + "</nodes><links>\n"
    + _links('<link id="L"><source>{}</source><target>{}</target></link>\n')
    + "</links></networkStructure>\n"
    "<demands><demand><source>Aa</source><target>Cc</target></demand></demands></network>\n",
    "nx.json": json.dumps(
        {
            "nodes": [{"id": name, "lon": x, "lat": y} for name, (x, y) in PLACES.items()],
            "links": [{"source": a, "target": b} for a, b in DELAYS],
        },
        indent=1,
        ensure_ascii=False,
    ),
}
