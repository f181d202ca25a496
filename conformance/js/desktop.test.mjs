import assert from 'node:assert/strict'
import { after, test } from 'node:test'

import { load } from './support.mjs'
import { BOOT_MS, LIFETIME_MS, labelled, unique, waitFor } from './target.mjs'

const { Sandbox } = await load('@e2b/desktop')
const options = { timeoutMs: LIFETIME_MS, requestTimeoutMs: BOOT_MS, metadata: labelled(), resolution: [1280, 800] }
const desktop = await Sandbox.create(options)
after(() => desktop.kill())

const focusedTitle = async () => (await desktop.commands.run('xdotool getwindowfocus getwindowname || true')).stdout

test('a screenshot shows the whole screen, and the mouse moves', async () => {
  assert.deepEqual(await desktop.getScreenSize(), { width: 1280, height: 800 })
  const png = Buffer.from(await desktop.screenshot())
  assert.deepEqual([png.toString('latin1', 1, 4), png.readUInt32BE(16), png.readUInt32BE(20)], ['PNG', 1280, 800])
  await desktop.leftClick(640, 400)
  assert.deepEqual(await desktop.getCursorPosition(), { x: 640, y: 400 })
})

test('a launched terminal takes what is typed', async () => {
  await desktop.launch('xfce4-terminal')
  await waitFor(async () => (await focusedTitle()).includes('Terminal'), 'a terminal', BOOT_MS)
  const window = await desktop.getCurrentWindowId()
  assert.ok((await desktop.getApplicationWindows('xfce4-terminal')).includes(window))
  assert.match(await desktop.getWindowTitle(window), /Terminal/)
  await desktop.write('echo typed >~/part; mv ~/part ~/typed')
  await desktop.press('enter')
  await waitFor(() => desktop.files.exists('typed'), 'the command to run')
  assert.equal(await desktop.files.read('typed'), 'typed\n')
})

test('a file opens in an editor', async () => {
  await desktop.files.write('/home/user/note.txt', 'text\n')
  await desktop.open('/home/user/note.txt')
  await waitFor(async () => (await focusedTitle()).includes('note.txt'), 'an editor to show the file', BOOT_MS)
})

test('the stream serves its page', async () => {
  await desktop.stream.start({ requireAuth: true })
  const page = await fetch(desktop.stream.getUrl({ authKey: desktop.stream.getAuthKey() }))
  assert.match(await page.text(), /noVNC/)
  await desktop.stream.stop()
})

test('a failed start leaves no sandbox', async () => {
  const metadata = labelled({ case: unique() })
  await assert.rejects(Sandbox.create('base', { ...options, metadata }), /Could not start Xvfb/)
  assert.deepEqual(await Sandbox.list({ query: { metadata } }).nextItems(), [])
})
