import assert from 'node:assert/strict'

import { e2b, patient, sandboxTest } from './support.mjs'
import { waitFor } from './target.mjs'

/** The events that `script` causes. One more change marks their end. */
async function eventsOf({ sbx, sh, folder }, script, options) {
  const events = []
  const handle = await sbx.files.watchDir(folder, (event) => void events.push(event), { ...patient, ...options })
  await sh(`${script}; mkdir mark`, { cwd: folder })
  await waitFor(() => events.at(-1)?.name === 'mark', 'a watch event')
  await handle.stop()
  return events.slice(0, -1)
}

sandboxTest('each kind of change is reported in order', async (context) => {
  const events = await eventsOf(context, 'echo x >a; chmod 600 a; mv a b; rm b')
  const expected = ['create a', 'write a', 'chmod a', 'rename a', 'create b', 'remove b']
  assert.deepEqual(events.map(({ type, name }) => `${type} ${name}`), expected)
})

sandboxTest('a recursive watch gives entries when asked', async (context) => {
  await context.sh(`mkdir ${context.folder}/a`)
  const events = await eventsOf(context, 'mkdir a/b', { recursive: true, includeEntry: true })
  const found = events.map(({ name, entry }) => [name, entry.path, entry.type])
  assert.deepEqual(found, [['a/b', `${context.folder}/a/b`, 'dir']])
})

sandboxTest('only a directory can be watched', async ({ sbx }) => {
  await assert.rejects(sbx.files.watchDir('/no/such/place', assert.fail), e2b.FileNotFoundError)
  await assert.rejects(sbx.files.watchDir('/etc/passwd', assert.fail), e2b.InvalidArgumentError)
})
