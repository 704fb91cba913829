package userfile

import (
	"reflect"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/sluice/sluice/gateway/access"
)

const hash = "$7$101$tbfm3oCYvBScLOLo$8YGs2fG2bOBXBWg/oyhGAlNhxC2P8HoLtSUBxLsTsiqAQchRIZodIQOpNGSGK3k1w5xh249nWY7Io7sKeg2wLw=="

func TestFormsThatPeopleSave(t *testing.T) {
	const clean = "name,password,admin,publish\nzoë,007,yes,\nb,\" p,;w\",,a/#|b/#\n"
	wide, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	want := []access.Spec{{Name: "zoë", Password: "007", Admin: true}, {Name: "b", Password: " p,;w", Publish: []string{"a/#", "b/#"}}}
	for name, text := range map[string]string{
		"clean":       clean,
		"Windows":     "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n"),
		"old Mac":     strings.ReplaceAll(clean, "\n", "\r"),
		"UTF-16":      wide,
		"semicolons":  "sep=;\nUser Name;PASSWORD;Admin;Publish;;\nzoë;007;TRUE;;;\n;;;;;\n\nb;\" p,;w\";FALSE;a/#,b/#;;",
		"tabs":        "name\tpassword\tadmin\tpublish\nzoë\t007\t1\nb\t\" p,;w\"\t\t\"a/#\nb/#\"\n",
		"title":       "Users\nName,Fleet \"A\"\n\n" + clean + "# the end\nname,password,admin,publish\n",
		"padded":      "name , password , admin , publish\n zoë , 007 , y ,\nb , \" p,;w\", no , a/# ; b/# \n",
		"extra cells": ",notes,publish,password,login,admin\n1,first,,007,zoë,x\n2,,a/#;b/#,\" p,;w\",b,\n",
	} {
		if f, err := Read(strings.NewReader(text), Options{}); err != nil || !reflect.DeepEqual(f.Users, want) {
			t.Errorf("%s: %+v, %v", name, f, err)
		}
	}
}

func TestOtherFiles(t *testing.T) {
	hashed, plain := []access.Spec{{Name: "a", PasswordHash: hash}}, []access.Spec{{Name: "a", Password: "p:w"}}
	for _, c := range []struct {
		text    string
		options Options
		want    []access.Spec
	}{
		{"\ufeff# fleet\r\n\r\na:" + hash + " \r\n", Options{}, hashed},
		{"name,password\na," + hash, Options{}, hashed},
		{"a:p:w", Options{Mosquitto: true}, plain},
		{"p:w;a", Options{Columns: []string{"password", "name"}}, plain},
		{"\ufeff\ufeffa:" + hash + "\n\x1a", Options{}, hashed},
		{"# was:" + hash + "\nname,password,notes,active\na,p:w,old:" + hash + ",yes", Options{}, plain},
		{"notes,name,password\n# the fleet\n#1,a,p:w", Options{}, plain},
		{"# exported\na;p:w", Options{Columns: []string{"name", "password"}}, plain},
		{"password,name\n#p,a", Options{}, []access.Spec{{Name: "a", Password: "#p"}}},
		{"name,password\nuser,pass", Options{}, []access.Spec{{Name: "user", Password: "pass"}}},
		{"a,p:w\nuser,x", Options{Columns: []string{"name", "password"}}, append(plain[:1:1], access.Spec{Name: "user", Password: "x"})},
		{"name,password,publish\na,p,\"x\n#\"", Options{}, []access.Spec{{Name: "a", Password: "p", Publish: []string{"x", "#"}}}},
		{"name\na", Options{NoPassword: true}, []access.Spec{{Name: "a", NoPassword: true}}},
	} {
		if f, err := Read(strings.NewReader(c.text), c.options); err != nil || !reflect.DeepEqual(f.Users, c.want) {
			t.Errorf("%q: %+v, %v", c.text, f, err)
		}
	}
}

func TestFaultsNameTheLineAndNoSecret(t *testing.T) {
	for text, want := range map[string]string{
		"":                                      "no users",
		"a,secret\n":                            "--columns",
		"name,pasword\na,secret":                `line 1: unknown column "pasword"`,
		"name,user,password\na,b,secret":        "two columns mean name",
		"name,password\n\na,secret\na,secret":   `line 4: user "a" is on line 3 too`,
		"name,password\na,sec,ret":              "line 2: it has more cells",
		"name,password\na,secret\"\n":           "line 2: bare \"",
		"name,password\na,\nb;secret":           "line 3: there is no password",
		"name,password\na;secret:1,":            "line 2: name:",
		"name,password\na,secret\xe9":           "line 2: this is not UTF-8",
		"name,admin,password\na,secret,":        "line 2: admin: it is neither",
		"name,password,publish\na,secret,x/#/y": "line 2: publish:",
		"a:" + hash + "\nb:secret":              "line 2: no hash follows",
		"a:" + hash + "\nsecret":                "line 2: expected name:password",
		"name,password\na,$apr1$secret$x":       "line 2: password_hash:",
		"a:{SHA}secret":                         "line 1: password_hash:",
		"name,password,enabled\na,secret,no":    "line 2: enabled: a user cannot be disabled",
		"a:$7$101$secret":                       "line 1: password_hash:",
	} {
		if _, err := Read(strings.NewReader(text), Options{}); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%q: %v, want %s", text, err, want)
		}
	}
}
