// Package e2e tests the built sluice binary from outside, with real clients
// and a real Redis.
package e2e
