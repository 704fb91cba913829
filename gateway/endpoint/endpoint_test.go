package endpoint

import (
	"net/netip"
	"reflect"
	"strings"
	"testing"
)

func TestCheckAddress(t *testing.T) {
	for refused, list := range map[bool]string{
		true: `169.254.0.0 169.254.169.254 169.254.170.2 169.254.255.255 224.0.0.251 fe80::1 fe80::1%eth0 febf::1 ff02::1
			::ffff:169.254.169.254 ::ffff:a9fe:a9fe%eth0 ::ffff:0:a9fe:a9fe ::169.254.169.254 64:ff9b::a9fe:a9fe 2002:a9fe:a9fe::1
			100.100.100.200 ::ffff:100.100.100.200 168.63.129.16 192.0.0.192 fd00:ec2::254 fd00:ec2::254%1 fd00:ec2::23 fd20:ce::254`,
		false: `127.0.0.1 ::1 ::ffff:127.0.0.1 10.0.0.1 192.168.1.1 169.253.255.255 169.255.0.0 100.100.100.201 192.0.2.1
			2001:db8::1 2001:db8::a9fe:a9fe fd00::1 fec0::1 64:ff9b::c000:201 2002:c000:201::1`,
	} {
		for text := range strings.FieldsSeq(list) {
			if err := CheckAddress(netip.MustParseAddr(text)); (err != nil) != refused {
				t.Errorf("%s: got %v, want refused %v", text, err, refused)
			}
		}
	}
}

func TestCompileNamesTheFieldAndQuotesNoSecret(t *testing.T) {
	url := func(text string) func(*Config) { return func(c *Config) { c.URL = text } }
	header := func(name, value string) func(*Config) {
		return func(c *Config) { c.Headers = map[string]string{name: value, "x-one": "hush"} }
	}
	for want, edits := range map[string][]func(*Config){
		"url: give":                 {url(" ")},
		"url: is not":               {url("hush"), url("ftp://a:hush@b/"), url("http://a:hush%@b/"), url("http:///hush"), url("http://a:hush/@b"), url("b:80/hush")},
		"url: has a #":              {url("http://a:#hush@b/"), url("http://b/?hush hush")},
		"url: its port":             {url("http://b:0/?hush"), url("http://b:65536/")},
		"url: must be":              {url("http://b/" + strings.Repeat("hush", 5000))},
		"link-local":                {url("http://a:hush@169.254.1.1/"), url("http://[fe80::1%25eth0]/"), url("http://[::ffff:169.254.1.1]/")},
		"url: its user":             {func(c *Config) { c.URL, c.Headers = "http://a:hush@b/", map[string]string{"authorization": "hush"} }},
		"secret: what follows":      {func(c *Config) { c.Secret = "whsec_hush!" }, func(c *Config) { c.Secret = "whsec_" }},
		"headers: a name":           {header("Authorization: hush", ""), header("", "hush")},
		"is Sluice's to set":        {header("content-length", "1"), header("sluice-id", "hush"), header("WEBHOOK-ID", "hush")},
		"headers: X-One is given":   {header("X-ONE", "hush")},
		"headers: the value of":     {header("A", "hush\r\nB: c"), header("A", "hush\x00"), header("host", "hush/a")},
		"headers: must be at most":  {header("A", strings.Repeat("hush", 5000))},
		"concurrency: must be from": {func(c *Config) { c.Concurrency = 0 }, func(c *Config) { c.Concurrency = 1001 }},
		"timeout: must be above":    {func(c *Config) { c.Timeout = 0 }, func(c *Config) { c.Timeout = maxTimeout + 1 }},
	} {
		for i, edit := range edits {
			c := Defaults()
			c.URL = "http://localhost/"
			edit(&c)
			if _, err := Compile(c); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hush") {
				t.Errorf("%s, case %d: got %v", want, i, err)
			}
		}
	}
}

func TestSecretsAreReadAsLibrariesReadThem(t *testing.T) {
	for secret, want := range map[string]string{"whsec_a2V5": "key", " a2V5\n": "key", "not base64!": "not base64!", "": ""} {
		c := Defaults()
		c.URL, c.Secret = "http://localhost/", secret
		if e, err := Compile(c); err != nil || string(e.Key) != want {
			t.Errorf("%q: got %+v and %v, want the key %q", secret, e, err, want)
		}
	}
}

func TestRedactedCanBeWrittenBack(t *testing.T) {
	stored := &Config{URL: "https://hush:hush%2F@b/a%2Fb?hush=hush", Secret: "hush", Headers: map[string]string{"A": "hush"}}
	shown := stored.Redacted(true)
	want := &Config{URL: "https://REDACTED@b/a%2Fb?REDACTED", Secret: Hidden, Headers: map[string]string{"A": Hidden}}
	if !reflect.DeepEqual(shown, want) {
		t.Fatalf("shown as %+v", shown)
	}
	if got, err := shown.Restored(stored); err != nil || !reflect.DeepEqual(got, stored) {
		t.Errorf("restored as %+v, %v", got, err)
	}

	edited := Config{URL: "https://REDACTED@b/c?REDACTED&v=2", Secret: "new", Headers: map[string]string{"a": Hidden, "B": "new"}}
	want = &Config{URL: "https://hush:hush%2F@b/c?hush=hush&v=2", Secret: "new", Headers: map[string]string{"a": "hush", "B": "new"}}
	if got, err := edited.Restored(stored); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("an edit was restored as %+v, %v", got, err)
	}

	for _, copied := range []Config{{URL: "http://REDACTED@b"}, {URL: "http://b?REDACTED"}, {URL: "http://b/REDACTED"}, {Secret: Hidden}, {Headers: shown.Headers}} {
		if _, err := copied.Restored(nil); err == nil {
			t.Errorf("%+v was taken though it stands for nothing", copied)
		}
	}
}

func TestOnlyAdminsSeeMoreThanTheHost(t *testing.T) {
	for url, want := range map[string]string{
		"https://b/hush/hush": "https://b/REDACTED", "http://b:81?hush": "http://b:81/REDACTED", "http://hush@b": "http://b/REDACTED",
		"http://b": "http://b", "http://b/": "http://b/",
	} {
		stored := &Config{URL: url}
		shown := stored.Redacted(false)
		if got, err := shown.Restored(stored); shown.URL != want || err != nil || got.URL != url {
			t.Errorf("%s is shown as %s, and restored as %+v, %v", url, shown.URL, got, err)
		}
	}
}
