package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/sluice/sluice/spool/spooltest"
)

// browser is a headless Chromium on a broker's console, worked by keyboard
// alone. Its test fails on any error in the page, a policy violation included.
type browser struct {
	t   testing.TB
	ctx context.Context

	mu sync.Mutex
	// expected holds the refusals that the test provokes, as "STATUS PATH".
	expected []string
	errors   []string
}

func openConsole(t testing.TB, address string, expectedRefusals ...string) *browser {
	t.Helper()
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(spooltest.Need(t, "chromium")), chromedp.WindowSize(1280, 900), chromedp.DisableGPU, chromedp.WSURLReadTimeout(patience),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		// No name resolves, so the browser reaches nothing but the broker.
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
		// Chromium's sandbox does not work for root.
		chromedp.Flag("no-sandbox", os.Geteuid() == 0))
	process, endProcess := chromedp.NewExecAllocator(context.Background(), options...)
	t.Cleanup(endProcess)
	ctx, closeTab := chromedp.NewContext(process)
	t.Cleanup(closeTab)

	b := &browser{t: t, ctx: ctx, expected: expectedRefusals}
	if err := chromedp.Do(ctx); err != nil {
		t.Fatalf("starting Chromium: %v", err)
	}
	messages := chromedp.Console(ctx)
	go func() {
		for message, err := range messages {
			if err != nil {
				return
			}
			b.note(message)
		}
	}()
	t.Cleanup(b.end)
	b.do(chromedp.Navigate(address))
	return b
}

var refusalReport = regexp.MustCompile(`responded with a status of (\d+)`)

func (b *browser) note(message chromedp.ConsoleMessage) {
	if message.Type != chromedp.ConsoleError && !message.IsException() {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if status := refusalReport.FindStringSubmatch(message.Text); status != nil {
		if from, err := url.Parse(message.URL); err == nil && slices.Contains(b.expected, status[1]+" "+from.Path) {
			return
		}
	}
	b.errors = append(b.errors, fmt.Sprintf("%s (%s:%d)", message.Text, message.URL, message.Line+1))
}

// takeErrors returns the page's errors so far, and forgets them.
func (b *browser) takeErrors() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	text := strings.Join(b.errors, "\n")
	b.errors = nil
	return text
}

func (b *browser) end() {
	if errors := b.takeErrors(); errors != "" {
		b.t.Errorf("errors in the page:\n%s", errors)
	}
	if b.t.Failed() {
		text, _ := evaluate[string](b, "location.hash + '\\n' + document.body.innerText")
		b.t.Logf("the page shows: %.4000s", text)
	}
}

func (b *browser) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, patience)
	defer cancel()
	if err := chromedp.Do(ctx, steps...); err != nil {
		b.t.Fatal(err)
	}
}

// evaluate runs a script, in which each %s stands for one of the texts.
func evaluate[T any](b *browser, script string, texts ...string) (T, error) {
	for _, text := range texts {
		quoted, _ := json.Marshal(text) // a string cannot fail
		script = strings.Replace(script, "%s", string(quoted), 1)
	}
	ctx, cancel := context.WithTimeout(b.ctx, patience)
	defer cancel()
	return chromedp.Run(ctx, chromedp.Evaluate[T](script, chromedp.EvalAwaitPromise))
}

// until waits for a script to be true. It may fail meanwhile, as while a page loads.
func (b *browser) until(script string, texts ...string) {
	b.t.Helper()
	eventually(b.t, fmt.Sprintf("%q in: %s", texts, script), func() bool {
		met, _ := evaluate[bool](b, script, texts...)
		return met
	})
}

const findElement = `[...document.querySelectorAll(%s)].find((e) => e.checkVisibility() && e.innerText.includes(%s))`

// see waits for a visible element that holds text.
func (b *browser) see(selector, text string) {
	b.t.Helper()
	b.until("!!"+findElement, selector, text)
}

// miss requires that no such element is there now.
func (b *browser) miss(selector, text string) {
	b.t.Helper()
	if found, err := evaluate[bool](b, "!!"+findElement, selector, text); found || err != nil {
		b.t.Errorf("the page shows %s with %q (%v)", selector, text, err)
	}
}

// aimAtElement focuses an element, and drops the keys that go elsewhere until it has had an event.
const aimAtElement = `((e, proof) => {
	window.aim?.abort();
	const aim = window.aim = new AbortController(), options = { capture: true, signal: aim.signal };
	for (const type of ['keydown', 'keypress', 'beforeinput']) addEventListener(type, (event) => event.target === e || event.preventDefault(), options);
	e.addEventListener(proof, () => aim.abort(), options);
	e.focus();
	e.select?.();
	return e === document.activeElement;
})(` + findElement + `, %s)`

// work uses keys on an element until it has had an event. A page that arrives just before them takes the focus, and they miss.
func (b *browser) work(selector, text, event string, keys func()) {
	b.t.Helper()
	eventually(b.t, fmt.Sprintf("a %s at %s with %q", event, selector, text), func() bool {
		b.until(aimAtElement, selector, text, event)
		keys()
		missed, _ := evaluate[bool](b, "window.aim?.signal.aborted === false") // it fails if the keys have loaded the page anew
		return !missed
	})
}

// press works a link, a button or a group's title.
func (b *browser) press(selector, text string) {
	b.t.Helper()
	b.work(selector, text, "click", func() { b.do(chromedp.KeyEvent(kb.Enter)) })
}

// tick toggles a checkbox.
func (b *browser) tick(selector string) {
	b.t.Helper()
	b.work(selector, "", "click", func() { b.do(chromedp.KeyEvent(" ")) })
}

// choose picks an option in the list with a name, by one key.
func (b *browser) choose(name, key string) {
	b.t.Helper()
	b.work(fmt.Sprintf("select[name=%q]", name), "", "change", func() { b.do(chromedp.KeyEvent(key)) })
}

// fill replaces the text of the input with a name.
func (b *browser) fill(name, text string) {
	b.t.Helper()
	selector := fmt.Sprintf("[name=%q]", name)
	if text == "" {
		b.work(selector, "", "keydown", func() { b.do(chromedp.KeyEvent(kb.Backspace)) })
		return
	}
	b.work(selector, "", "input", func() {
		if _, err := chromedp.Call(b.ctx, input.InsertText, input.InsertTextParams{Text: text}); err != nil {
			b.t.Fatal(err)
		}
	})
}

// visit follows a link within the console, and waits until its page has replaced the last.
func (b *browser) visit(fragment string) {
	b.t.Helper()
	b.until("(window.left = document.querySelector('main > *'), location.hash = %s, true)", fragment)
	b.until("!window.left?.isConnected")
}

// confirm agrees to the dialog with a title, and waits for the words of its outcome.
func (b *browser) confirm(title, outcome string) {
	b.t.Helper()
	b.see("dialog h2", title)
	b.press("dialog button:last-child", "")
	b.see(".toast", outcome)
	b.until("!document.querySelector('dialog')")
}

func (b *browser) logIn(user, password string) {
	b.t.Helper()
	b.see("h1", "Log in")
	b.fill("name", user)
	b.fill("password", password)
	b.press("main button", "Log in")
}
