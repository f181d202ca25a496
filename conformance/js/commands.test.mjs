import assert from 'node:assert/strict'

import { e2b, patient, sandboxTest } from './support.mjs'

sandboxTest('the two streams stay apart', async ({ sbx }) => {
  const seen = { out: '', err: '' }
  const callbacks = { onStdout: (text) => void (seen.out += text), onStderr: (text) => void (seen.err += text) }
  const result = await sbx.commands.run('echo one; echo two >&2', { ...patient, ...callbacks })
  assert.deepEqual([result.stdout, result.stderr, result.exitCode], ['one\n', 'two\n', 0])
  assert.deepEqual(seen, { out: 'one\n', err: 'two\n' })
})

sandboxTest('a failure carries its code and output', async ({ sh }) => {
  const expected = { name: 'CommandExitError', exitCode: 42, stdout: 'out\n', error: 'exit status 42' }
  await assert.rejects(sh('echo out; exit 42'), expected)
})

sandboxTest('the user, directory and variables are honoured', async ({ sh }) => {
  assert.equal(await sh('echo $USER $PWD'), 'user /home/user\n')
  assert.equal(await sh('echo $USER $PWD $A', { user: 'root', cwd: '/etc', envs: { A: 'é' } }), 'root /etc é\n')
  await assert.rejects(sh('true', { user: 'stranger' }), e2b.AuthenticationError)
  await assert.rejects(sh('true', { cwd: '/no/such/place' }), e2b.InvalidArgumentError)
})

sandboxTest('long multi-byte output is intact', async ({ sh }) => {
  assert.ok((await sh('yes aé€😀 | head -n 30000')) === 'aé€😀\n'.repeat(30000))
})
