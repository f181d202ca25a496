import assert from 'node:assert/strict'
import { test } from 'node:test'

import { UNKNOWN_SANDBOX } from '../js/target.mjs'
import { cli, create, output } from './support.mjs'

test('exec passes on both streams and the exit code', async (t) => {
  const result = await cli(['exec', await create(t), 'echo é; echo err >&2; exit 42'])
  assert.deepEqual(result, { status: 42, stdout: 'é\n', stderr: 'err\nexit status 42\n' })
})

test('exec honours the user, directory and variables', async (t) => {
  const options = ['--user', 'root', '--cwd', '/etc', '--env', 'A=b']
  assert.equal(await output(['exec', ...options, await create(t), 'echo $USER $PWD $A']), 'root /etc b\n')
})

test('exec refuses an unknown sandbox', async () => {
  const { status, stderr } = await cli(['exec', UNKNOWN_SANDBOX, 'true'])
  assert.equal(status, 1)
  assert.match(stderr, /not found/)
})
