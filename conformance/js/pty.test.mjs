import assert from 'node:assert/strict'

import { patient, sandboxTest } from './support.mjs'
import { waitFor } from './target.mjs'

const size = { cols: 80, rows: 24 }

function screen() {
  const chunks = []
  return {
    onData: (data) => void chunks.push(data),
    shows: (text) => waitFor(() => Buffer.concat(chunks).includes(text), text),
  }
}

sandboxTest('a terminal takes keys, resizes, reconnects and exits', async ({ sbx }) => {
  const [first, second] = [screen(), screen()]
  const terminal = await sbx.pty.create({ ...patient, ...size, onData: first.onData })
  await sbx.pty.sendInput(terminal.pid, Buffer.from('stty size\n'))
  await first.shows('24 80\r\n')
  await terminal.disconnect()

  const again = await sbx.pty.connect(terminal.pid, { ...patient, onData: second.onData })
  await sbx.pty.resize(terminal.pid, { cols: 132, rows: 50 })
  const keys = sbx.pty.streamInput(terminal.pid, patient)
  await keys.send(Buffer.from('stty size\n'))
  await second.shows('50 132\r\n')
  await keys.send(Buffer.from('exit 5\n'))
  await keys.close()
  await assert.rejects(again.wait(), { exitCode: 5 })
})

sandboxTest('a terminal can be killed', async ({ sbx }) => {
  const terminal = await sbx.pty.create({ ...patient, ...size, onData: screen().onData })
  assert.equal(await sbx.pty.kill(terminal.pid), true)
  await assert.rejects(terminal.wait(), { exitCode: -1, error: 'signal: killed' })
})
