// The child of the JavaScript kernel: Node's own REPL, which has top-level await, `require` and `import()`.
'use strict'
const { AsyncLocalStorage } = require('node:async_hooks')
const fs = require('node:fs')
const net = require('node:net')
const readline = require('node:readline')
const repl = require('node:repl')
const { PassThrough } = require('node:stream')
const util = require('node:util')
const vm = require('node:vm')

const [requests, replies] = process.argv.splice(2).map(Number)
const IMPORT = /^[ \t]*import\s*(?:(?:\b([\w$]+)\s*,?\s*)?(?:\*\s*as\s+([\w$]+)|(\{[^}]*\}))?\s*from\s*)?(['"][^'"\n]+['"]);?/gm
const AsyncFunction = (async () => {}).constructor
// The REPL's own way of being interrupted leaves the process without a handler for the signal.
const [interruptibly, launcher] = [new vm.Script('action()'), vm.createContext()]

const input = new PassThrough()
const server = repl.start({ input, output: new PassThrough().resume(), useGlobal: true })
const origin = new AsyncLocalStorage()
let settle = null

// The REPL hands what is thrown to its domain, and not to the callback.
server._domain.removeAllListeners('error')
server._domain.on('error', (error) => (settle && origin.getStore() === settle ? settle({ error }) : console.error('Uncaught', error)))
process.on('SIGINT', () => settle?.({ error: new Error('Script execution was interrupted') }))

// A REPL has no import statements. One is real, and not in a string or a comment, if the code before it is complete.
function withDynamicImports(code) {
  let [done, position] = ['', 0]
  for (const { 0: statement, 1: main, 2: all, 3: named, 4: source, index } of code.matchAll(IMPORT)) {
    if (!isComplete(done + code.slice(position, index))) continue
    const targets = [main && `{ default: ${main} }`, all, named?.replace(/\s+as\s+/g, ': ')].filter(Boolean)
    const assignments = targets.map((target) => `var ${target} = await import(${source});`)
    done += `${code.slice(position, index)};${assignments.join(' ') || `void await import(${source});`}`
    position = index + statement.length
  }
  return done + code.slice(position)
}

function isComplete(code) {
  try {
    return Boolean(new AsyncFunction(code))
  } catch {
    return false
  }
}

function describe(outcome) {
  if ('error' in outcome) {
    const error = outcome.error instanceof repl.Recoverable ? outcome.error.err : outcome.error
    const stack = String(error?.stack ?? '').split('\n')
    const traceback = stack.filter((line) => !/^\s+at .*(node:|javascript\.js)/.test(line))
    return { error: { ename: String(error?.name ?? 'Error'), evalue: String(error?.message ?? error), traceback } }
  }
  return outcome.value === undefined ? {} : { result: { 'text/plain': util.inspect(outcome.value) } }
}

function evaluate(code) {
  return new Promise((resolve) => {
    settle = resolve
    const action = () =>
      server.eval(`${withDynamicImports(code)}\n`, globalThis, 'cell', (error, value) => {
        if (error) return resolve({ error })
        Promise.resolve(value).then((value) => resolve({ value }), (error) => resolve({ error }))
      })
    origin.run(resolve, () => interruptibly.runInContext(Object.assign(launcher, { action }), { breakOnSigint: true }))
  }).catch((error) => ({ error }))
}

async function run(path) {
  const { code, sandboxEnv, env } = JSON.parse(fs.readFileSync(path, 'utf8'))
  Object.assign(process.env, sandboxEnv)
  const before = Object.keys(env).map((name) => [name, process.env[name]])
  Object.assign(process.env, env)
  const outcome = await evaluate(code)
  settle = null
  for (const [name, value] of before) value === undefined ? delete process.env[name] : (process.env[name] = value)
  fs.writeFileSync(replies, `${JSON.stringify(describe(outcome))}\n`)
}

// An interrupt can land in the middle of a write. A stream would wait for that write for ever, so these keep no state.
for (const stream of [process.stdout, process.stderr]) {
  stream._handle?.setBlocking(true)
  stream.write = (chunk, ...rest) => {
    fs.writeFileSync(stream.fd, chunk, typeof rest[0] === 'string' ? rest[0] : 'utf8')
    if (typeof rest.at(-1) === 'function') process.nextTick(rest.at(-1))
    return true
  }
}
readline.createInterface({ input: new net.Socket({ fd: requests, writable: false }) })
  .on('line', run)
  .on('close', () => process.exit())
