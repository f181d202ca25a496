import assert from 'node:assert/strict'

import { e2b, patient, sandboxTest } from './support.mjs'
import { BRIEF_MS, UNKNOWN_PID, waitFor } from './target.mjs'

const background = { ...patient, background: true }

sandboxTest('a background process is listed until it is killed', async ({ sbx }) => {
  const handle = await sbx.commands.run('exec sleep infinity', background)
  const listed = async () => (await sbx.commands.list()).find((process) => process.pid === handle.pid)
  assert.deepEqual((await listed()).args, ['-l', '-c', 'exec sleep infinity'])
  assert.equal(await handle.kill(), true)
  await assert.rejects(handle.wait(), { exitCode: -1, error: 'signal: killed' })
  assert.equal(await listed(), undefined)
})

sandboxTest('readers can leave and join', async ({ sbx, sh, folder }) => {
  await sh(`mkfifo ${folder}/gate`)
  const first = await sbx.commands.run(`echo before; read -r <${folder}/gate; echo after`, background)
  await waitFor(() => first.stdout === 'before\n', 'the first line')
  await first.disconnect()
  const readers = [await sbx.commands.connect(first.pid, patient), await sbx.commands.connect(first.pid, patient)]
  await sh(`echo >${folder}/gate`)
  for (const reader of readers) assert.equal((await reader.wait()).stdout, 'after\n')
})

sandboxTest('the deadline kills the command', async ({ sbx, sh }) => {
  const handle = await sbx.commands.run('exec sleep infinity', { background: true, timeoutMs: BRIEF_MS })
  await assert.rejects(handle.wait(), e2b.TimeoutError)
  await waitFor(() => sh(`kill -0 ${handle.pid} || echo gone`), 'the process to die')
})

sandboxTest('an unknown pid is not found', async ({ sbx }) => {
  assert.equal(await sbx.commands.kill(UNKNOWN_PID), false)
  await assert.rejects(sbx.commands.connect(UNKNOWN_PID), e2b.NotFoundError)
})
