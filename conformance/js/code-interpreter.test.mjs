import assert from 'node:assert/strict'
import { after, test } from 'node:test'

import { load, patient } from './support.mjs'
import { LIFETIME_MS, WAIT_MS, labelled } from './target.mjs'

const { Sandbox } = await load('@e2b/code-interpreter')
const options = { timeoutMs: LIFETIME_MS, requestTimeoutMs: 4 * WAIT_MS, metadata: labelled(), envs: { A: 'sandbox' } }
const sbx = await Sandbox.create(options)
after(() => sbx.kill())

test('cells share state, stream their output and report errors', async () => {
  const lines = []
  await sbx.runCode('import os; x = 41; print(os.environ["A"])', { ...patient, onStdout: ({ line }) => lines.push(line) })
  assert.deepEqual([lines.join(''), (await sbx.runCode('x + 1', patient)).text], ['sandbox\n', '42'])
  assert.equal((await sbx.runCode('1 / 0', patient)).error.name, 'ZeroDivisionError')
})

test('a DataFrame has data, and a plot a chart', async () => {
  const code = 'import pandas; frame = pandas.DataFrame({"a": [1, 2]}); frame.plot.bar(); frame'
  const { results } = await sbx.runCode(code, patient)
  assert.deepEqual([results[0].data, results[1].chart.type], [{ a: [1, 2] }, 'bar'])
})

test('a context runs its own language', async () => {
  const context = await sbx.createCodeContext({ language: 'javascript', requestTimeoutMs: 2 * WAIT_MS })
  assert.equal((await sbx.runCode('[1, 2].length', { ...patient, context })).text, '2')
  await sbx.removeCodeContext(context)
})
