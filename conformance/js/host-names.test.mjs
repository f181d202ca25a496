import assert from 'node:assert/strict'

import { sandboxTest, serve } from './support.mjs'

sandboxTest('the usual https URL works', async ({ sbx }) => {
  await serve(sbx)
  const seen = await (await fetch(`https://${sbx.getHost(8000)}/page`)).json()
  assert.deepEqual([seen.port, seen.headers.host], [8000, sbx.getHost(8000)])
})

sandboxTest('a WebSocket works over TLS', async ({ sbx }) => {
  await serve(sbx)
  const socket = new WebSocket(`wss://${sbx.getHost(8000)}/socket`)
  const received = []
  socket.onopen = () => socket.send('héllo')
  socket.onmessage = ({ data }) => {
    received.push(data)
    socket.close(4001)
  }
  const { code } = await new Promise((resolve) => (socket.onclose = resolve))
  assert.deepEqual([received, code], [['héllo'], 4001])
})
