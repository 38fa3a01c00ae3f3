// Serves files on the loopback address.

import { once } from "node:events";
import { createServer } from "node:http";

import sirv from "sirv";

import { fixture } from "./files.js";

/** Where `.ci/web` builds the package, and where the example page looks for it. */
export const PACKAGE = fixture("crates/web/node_modules/unladen");
export const PACKAGE_ROUTE = "/examples/web/unladen";

/** Serves the repository, and under each prefix of `routes` a folder or a handler. */
export async function serve(routes = {}) {
  const mounts = Object.entries({ [PACKAGE_ROUTE]: PACKAGE, ...routes, "": fixture(".") });
  const server = createServer((request, response) => {
    const [prefix, target] = mounts.find(([prefix]) => request.url.startsWith(prefix));
    request.url = request.url.slice(prefix.length);
    const handler = typeof target === "string" ? sirv(target, { dev: true }) : target;
    handler(request, response);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  return {
    origin: `http://127.0.0.1:${server.address().port}`,
    close() {
      server.close();
      server.closeAllConnections();
    },
  };
}

/** A handler that answers with a page. */
export function html(text) {
  return (_, response) => response.setHeader("content-type", "text/html").end(text);
}
