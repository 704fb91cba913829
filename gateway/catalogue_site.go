package gateway

import (
	"crypto/rand"
	"encoding/json"
	"strconv"

	"github.com/cespare/xxhash/v2"

	"github.com/sluice/sluice/spool"
)

// siteTable has one record, the random id that tells this broker, with all of its nodes, from others.
var siteTable = spool.Name{Key: "site"}

const siteKey = "id"

// nameSite gives the broker an id at its first start.
func (c *change) nameSite() {
	if c.b.siteID.Load() == nil {
		c.site[siteKey] = new(rand.Text())
	}
}

func (c *change) readSite(key string, stored []byte) error {
	if stored == nil {
		return nil
	}
	c.site[key] = new(string)
	return json.Unmarshal(stored, c.site[key])
}

// site is what other brokers know a tenant by. To a bridge, each is a broker of its own.
func (t *tenant) site() string {
	var id string
	if stored := t.b.siteID.Load(); stored != nil {
		id = *stored
	}
	return strconv.FormatUint(xxhash.Sum64String(id+"/"+t.name), 36)
}

// Site is the id of the broker, or of its tenant, that the client is connected to.
func (c *Client) Site() string { return c.tenant.site() }
