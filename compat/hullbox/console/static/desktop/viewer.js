// Connects noVNC to a VNC server in a sandbox, through the API's tunnel. Only pixels come from the guest, and no page.

import { openSocket } from "../api/requests.js";
import { routeOf } from "../sandbox/common.js";

let loading;

/** Loads noVNC. It would show pictures and cursors through data URLs, which the console's policy forbids. */
async function loadClient() {
  const [{ default: RFB }, { encodings }] = await Promise.all([
    import("../vendor/novnc/core/rfb.js"),
    import("../vendor/novnc/core/encodings.js"),
  ]);
  const unwanted = ["encodingJPEG", "encodingTightPNG", "pseudoEncodingCursor", "pseudoEncodingVMwareCursor"].map(
    (name) => encodings[name],
  );
  // A server uses JPEG inside the Tight encoding only if the client names a quality.
  const isQuality = (code) =>
    code >= encodings.pseudoEncodingQualityLevel0 && code <= encodings.pseudoEncodingQualityLevel9;
  const offer = RFB.messages.clientEncodings;
  RFB.messages.clientEncodings = (socket, codes) =>
    offer(
      socket,
      codes.filter((code) => !unwanted.includes(code) && !isQuality(code)),
    );
  return RFB;
}

/**
 * Shows the screen at a port in `element`, and calls `onConnect` with noVNC's client once it does.
 *
 * Resolves when the connection is over: to "absent" if nothing has answered, to "locked" if the server wants a password
 * or another one, and otherwise to "ended".
 */
export async function view(element, sandbox, { port, password, signal, onConnect }) {
  const RFB = await (loading ??= loadClient());
  if (signal.aborted) return "ended";
  const socket = openSocket(routeOf(sandbox, `/ports/${port}/tunnel`));
  const client = new RFB(element, socket, { shared: true, credentials: { password } });
  Object.assign(client, { scaleViewport: true, viewOnly: true, background: "transparent" });
  let outcome = "absent";
  const disconnect = () => client.disconnect();
  socket.addEventListener("open", () => (outcome = "ended"));
  // The tunnel's only text message says that the server has hung up, which noVNC would not notice.
  socket.addEventListener("message", ({ data }) => typeof data === "string" && socket.close());
  client.addEventListener("connect", () => onConnect(client));
  client.addEventListener("securityfailure", () => (outcome = "locked"));
  client.addEventListener("credentialsrequired", () => ((outcome = "locked"), disconnect()));
  signal.addEventListener("abort", disconnect);
  await new Promise((resolve) => client.addEventListener("disconnect", resolve));
  signal.removeEventListener("abort", disconnect);
  return outcome;
}
