import assert from 'node:assert/strict'
import { test } from 'node:test'

import { labelled, unique } from '../js/target.mjs'
import { create, only, output } from './support.mjs'

test('list shows what matches, as JSON and as a table', async (t) => {
  const [group, other] = [{ group: unique() }, { group: unique() }]
  const id = await create(t, group)
  const rows = JSON.parse(await output(['list', ...only(group), '--format', 'json']))
  assert.deepEqual(rows.map((row) => [row.sandboxId, row.state, row.metadata]), [[id, 'running', labelled(group)]])
  assert.match(await output(['list', ...only(group)]), new RegExp(`${id}.*base.*Running`))
  assert.equal(await output(['list', ...only(other)]), 'No sandboxes found\n')
})
