// An MCP client as people write one by hand: it sends the session's id back, and reads each reply as an event stream.
import assert from 'node:assert/strict'

/** Opens a session with a sandbox's gateway, and returns a function that makes requests in it. */
export async function openSession(sbx) {
  const headers = {
    Authorization: `Bearer ${await sbx.getMcpToken()}`,
    Accept: 'application/json, text/event-stream',
    'Content-Type': 'application/json',
  }
  const post = (message) => fetch(sbx.getMcpUrl(), { method: 'POST', headers, body: JSON.stringify({ jsonrpc: '2.0', ...message }) })

  async function request(method, params = {}) {
    const reply = await post({ id: 1, method, params })
    const text = await reply.text()
    assert.equal(reply.status, 200, text)
    headers['Mcp-Session-Id'] ??= reply.headers.get('Mcp-Session-Id')
    return JSON.parse([...text.matchAll(/^data:(.*)$/gm)].at(-1)[1]).result
  }

  await request('initialize', { protocolVersion: '2025-03-26', capabilities: {}, clientInfo: { name: 'conformance', version: '1' } })
  assert.equal((await post({ method: 'notifications/initialized' })).status, 202)
  return request
}
