// The child of the JavaScript and TypeScript kernels: Node's own REPL, which has top-level await, `require` and `import()`.
'use strict'
const { AsyncLocalStorage } = require('node:async_hooks')
const { spawnSync } = require('node:child_process')
const fs = require('node:fs')
const net = require('node:net')
const readline = require('node:readline')
const repl = require('node:repl')
const { PassThrough } = require('node:stream')
const util = require('node:util')
const vm = require('node:vm')

const [requests, replies] = process.argv.splice(2).map(Number)
const IMPORT = /^[ \t]*import\s*(?:(?:\b([\w$]+)\s*,?\s*)?(?:\*\s*as\s+([\w$]+)|(\{[^}]*\}))?\s*from\s*)?(['"][^'"\n]+['"]);?/gm
const EXPORT = /^export (?:default |\{[^}]*\}(?: from "[^"]*")?;|(?=const|let|var|function|class|async))/gm
// An import that this cell does not use is kept, since a later cell may use it.
const TSCONFIG = { compilerOptions: { verbatimModuleSyntax: true, experimentalDecorators: true } }
const ESBUILD = ['--loader=ts', '--sourcefile=cell.ts', `--target=node${process.versions.node}`, '--charset=utf8',
  '--log-level=error', '--color=false', `--tsconfig-raw=${JSON.stringify(TSCONFIG)}`]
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

// Types are removed and not checked. A cell is no module, so what it exports is simply declared.
function withoutTypes(code) {
  const compile = (input) => spawnSync('/usr/bin/esbuild', ESBUILD, { input, encoding: 'utf8', maxBuffer: Infinity })
  // As in the REPL, a cell in braces is an object if it can be one.
  const asObject = /^\s*\{[^]*\}\s*$/.test(code) && compile(`(${code})`)
  const { status, signal, stdout, stderr, error } = asObject.status === 0 ? asObject : compile(code)
  if (status !== 0) {
    const message = stderr?.trim() || `esbuild did not finish: ${error?.message ?? signal}`
    throw Object.assign(new Error(message), { name: 'TypeScriptCompilerError', stack: message })
  }
  return stdout.replace(EXPORT, (found, index) => (isComplete(withDynamicImports(stdout.slice(0, index).replace(EXPORT, ''))) ? '' : found))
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
  return outcome.value === undefined ? {} : { result: { 'text/plain': util.inspect(outcome.value, { maxArrayLength: null, maxStringLength: null }) } }
}

function evaluate(source, isTypeScript) {
  return new Promise((resolve) => {
    const code = isTypeScript ? withoutTypes(source) : source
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
  const { code, sandboxEnv, env, isTypeScript } = JSON.parse(fs.readFileSync(path, 'utf8'))
  Object.assign(process.env, sandboxEnv)
  const before = Object.keys(env).map((name) => [name, process.env[name]])
  Object.assign(process.env, env)
  const outcome = await evaluate(code, isTypeScript)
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
