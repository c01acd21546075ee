"""Ask a recording why checkout fails, with the Python API: `python examples/analyse.py RECORDING`."""

import sys

import flowtap

with flowtap.open_recording(sys.argv[1]) as traffic:
    for group in traffic.summarize(sort="errors", limit=3).groups:
        print(f"{group.key[0]}: {group.errors} of {group.count} failed")

    for flow in traffic.flows("path:checkout is:error"):
        print(f"#{flow.id} {flow.status}", flow["request.body.shipping.address"])

    comparison = traffic.compare("path:checkout status:500", "path:checkout status:200")
    print("The likeliest cause:", comparison.differences[0].path)

    [login] = traffic.flows("path:login")
    trace = traffic.trace(login["response.body.access_token"])
    print("The token came from", trace.origin.path)

    sys.stdout.flush()
    traffic.masked().export("path:checkout is:error", "curl", sys.stdout.buffer)
