// Starts a VNC server of the console's own in a sandbox, for a desktop whose stream is not running.

import { openSocket, path, post, readText, request } from "../api/requests.js";
import { routeOf } from "../sandbox/common.js";

/** E2B's desktop clients use this port for their stream. */
export const STREAM_PORT = 5900;
export const OWN_PORT = 5999;

const DIRECTORY = ".cache/hullbox-screen";
const MAX_PASSWORD_BYTES = 64;
const START_SECONDS = 120;
const NOT_INSTALLED = 90;

// E2B's clients refuse to start their stream beside a process named x11vnc, and kill every such process to stop it.
// A sandbox's URLs reach loopback too, and x11vnc speaks WebSocket, so it needs a password even there.
const START = `# Show the screen in the console
program=$(command -v x11vnc) || exit ${NOT_INSTALLED}
umask 077 && mkdir -p ~/${DIRECTORY} && cd ~/${DIRECTORY} && ln -sf "$program" hullbox-screen || exit
[ -s password ] || head -c 6 /dev/urandom | base64 >password
./hullbox-screen -bg -display "\${DISPLAY:-:0}" -forever -shared -wait 50 -passwdfile password \\
  -localhost -rfbport ${OWN_PORT} -no6 -rfbportv6 -1 >log 2>&1`;

function exitCodeOf(sandbox, command) {
  return new Promise((resolve, reject) => {
    const socket = openSocket(routeOf(sandbox, path`/commands/${command.id}/events`));
    socket.onclose = () => reject(new Error("The connection broke while the screen was being started."));
    socket.onmessage = (message) => {
      const { event, data } = JSON.parse(message.data);
      if (event === "exit") resolve(data.code);
    };
  });
}

export async function startOwnServer(sandbox) {
  const command = await post(routeOf(sandbox, "/commands"), { command: START, timeout_seconds: START_SECONDS });
  const code = await exitCodeOf(sandbox, command);
  if (code === NOT_INSTALLED) throw new Error("This sandbox has no x11vnc. Create one from the template “desktop”.");
  if (code !== 0) {
    throw new Error(
      `x11vnc did not start. E2B's desktop client has to have started the display. See ~/${DIRECTORY}/log.`,
    );
  }
}

export async function readOwnPassword(sandbox, signal) {
  const reply = await request("GET", routeOf(sandbox, "/files"), { query: { path: `${DIRECTORY}/password` }, signal });
  return (await readText(reply, MAX_PASSWORD_BYTES)).text.trim();
}
