// Preloaded by `flowtap run --with-http`. It tunnels fetch, http and https through the tap in those versions of Node
// that do not read the proxy variables themselves. Only connections change, so requests stay as the server made them.
"use strict";

const http = require("http");
const https = require("https");
const net = require("net");
const tls = require("tls");

const TAP = { host: "127.0.0.1", port: Number(/\/127\.0\.0\.1:(\d+)$/.exec(process.env.HTTPS_PROXY)?.[1]) };
const DISPATCHER = Symbol.for("undici.globalDispatcher.1");

function tunnel(host, port, tlsOptions, done) {
  const target = `${net.isIPv6(host) ? `[${host}]` : host}:${port}`;
  const request = http.request({ ...TAP, method: "CONNECT", path: target, headers: { host: target }, agent: false });
  request.on("error", done);
  request.on("connect", (response, socket) => {
    if (response.statusCode !== 200) {
      socket.destroy();
      done(Object.assign(new Error(`connect ECONNREFUSED ${target}, through flowtap`), { code: "ECONNREFUSED" }));
    } else {
      done(null, tlsOptions ? tls.connect({ ...tlsOptions, host, socket }) : socket);
    }
  });
  request.end();
}

function divertAgent(agent, isSecure) {
  const direct = agent.createConnection;
  agent.createConnection = function (options, done) {
    // A library such as axios reads the proxy variables, and so comes to the tap by itself.
    const isForTap = options.host === TAP.host && Number(options.port) === TAP.port;
    if (isForTap || options.socketPath) return direct.call(this, options, done);
    tunnel(options.host, options.port, isSecure && options, done);
  };
}

function divertFetch() {
  new Headers(); // This loads Node's own copy of undici, whose Agent class can be reached in no other way.
  const Agent = globalThis[DISPATCHER].constructor;
  globalThis[DISPATCHER] = new Agent({
    connect({ protocol, hostname, port }, done) {
      const isSecure = protocol === "https:";
      const tlsOptions = isSecure && { servername: net.isIP(hostname) ? undefined : hostname };
      tunnel(hostname, port || (isSecure ? 443 : 80), tlsOptions, done);
    },
  });
}

if (TAP.port && !process.allowedNodeEnvironmentFlags.has("--use-env-proxy")) {
  divertAgent(http.globalAgent, false);
  divertAgent(https.globalAgent, true);
  try {
    divertFetch();
  } catch {
    // This Node has no fetch.
  }
}
