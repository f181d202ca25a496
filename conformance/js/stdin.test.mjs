import assert from 'node:assert/strict'

import { e2b, patient, sandboxTest } from './support.mjs'
import { UNKNOWN_PID, waitFor } from './target.mjs'

const piped = { ...patient, background: true, stdin: true }

sandboxTest('text and bytes are sent, and stdin closes', async ({ sbx }) => {
  const handle = await sbx.commands.run('od -An -tx1', piped)
  await sbx.commands.sendStdin(handle.pid, 'é')
  await handle.sendStdin(new Uint8Array([0, 255]))
  await handle.closeStdin()
  assert.equal((await handle.wait()).stdout, ' c3 a9 00 ff\n')
})

sandboxTest('streamed input arrives while the stream is open', async ({ sbx }) => {
  const handle = await sbx.commands.run('cat', piped)
  const input = sbx.commands.streamInput(handle.pid, patient)
  await input.send('first ')
  await waitFor(() => handle.stdout === 'first ', 'the first piece')
  await input.send('second')
  await input.close()
  await sbx.commands.closeStdin(handle.pid)
  assert.equal((await handle.wait()).stdout, 'first second')
})

sandboxTest('an unknown pid is not found', async ({ sbx }) => {
  await assert.rejects(sbx.commands.sendStdin(UNKNOWN_PID, 'x'), e2b.NotFoundError)
})
