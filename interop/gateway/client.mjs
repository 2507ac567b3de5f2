// Writes a file through the gateway with an official TypeScript client, and prints what it saw.
// Usage: node client.mjs sdk|legacy|auto URL PATH
import { createRequire } from "node:module";

const [kind, url, path] = process.argv.slice(2);
const require = createRequire(`${process.env.MACP_NODE_MODULES}/`);
const { Client, StreamableHTTPClientTransport } =
  kind === "sdk"
    ? {
        ...require("@modelcontextprotocol/sdk/client/index.js"),
        ...require("@modelcontextprotocol/sdk/client/streamableHttp.js"),
      }
    : require("@modelcontextprotocol/client");

const client = new Client({ name: "test", version: "1" }, { versionNegotiation: { mode: kind } });
const transport = new StreamableHTTPClientTransport(new URL(url), {
  requestInit: { headers: { authorization: "Bearer agent" } },
});
await client.connect(transport);

const { tools } = await client.listTools();
const call = { name: "write_file", arguments: { path, content: kind } };
const pending = await client.callTool(call);
// With a progress token the call is held, and this line has it approved meanwhile.
const options = { onprogress: () => console.log("held") };
const result = await client.callTool(call, ...(kind === "sdk" ? [undefined, options] : [options]));
const names = tools.map((tool) => tool.name);
console.log(JSON.stringify({ revision: transport.protocolVersion, names, pending, result }));
await client.close();
