// Command demo gives the console of Caddyfile.example something to show: some webhooks, of which one dies,
// a payment whose outcome is unknown, and a minute of other requests. It ends early if the proxy stops.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"net/http"
	"strings"
	"time"
)

func main() {
	proxy := flag.String("proxy", "http://127.0.0.1:8080", "where the example is served")
	lasts := flag.Duration("for", time.Minute, "how long requests are sent")
	flag.Parse()
	d := demo{*proxy}
	if err := d.awaitConsole(); err != nil {
		log.Fatal("demo: ", err)
	}
	invite := func() {
		fmt.Printf("\nThe console is at %s/console/. Sign in as demo, with the password demo.\n\n", d.proxy)
	}
	if err := d.sendTrouble(); err != nil {
		log.Fatal("demo: ", err)
	}
	invite()
	for end := time.Now().Add(*lasts); time.Now().Before(end); time.Sleep(200 * time.Millisecond) {
		if _, err := d.send(http.MethodGet, "/products", "", ""); err != nil {
			return
		}
	}
	invite() // The log has scrolled the first one away.
}

type demo struct{ proxy string }

// awaitConsole makes sure that it is the example that listens there, and not a program that had the port before.
func (d demo) awaitConsole() error {
	for range 100 {
		time.Sleep(200 * time.Millisecond)
		if page, err := d.send(http.MethodGet, "/console/", "", ""); err == nil && strings.Contains(page, "Overview · caddy-retry") {
			return nil
		}
	}
	return errors.New("the example has not started, so nothing is sent")
}

// sendTrouble uses new keys in each run, so that there is again something to mend.
func (d demo) sendTrouble() error {
	order := time.Now().Unix() % 100_000
	customers := []string{"cus_1001", "cus_1002", "cus_1003"}
	var faults []error
	for i, kind := range []string{"order.created", "order.paid", "order.created", "order.shipped", "order.paid", "order.created"} {
		path, product := "/hooks", "kettle"
		if i == 2 {
			path, product = "/hooks?product=new", "teapot"
		}
		event := fmt.Sprintf(`{"type":%q,"customer":%q,"order":%d,"product":%q}`, kind, customers[i%len(customers)], order+int64(i), product)
		_, err := d.send(http.MethodPost, path, "", event)
		faults = append(faults, err)
	}
	_, err := d.send(http.MethodPost, "/payments", fmt.Sprint("pay-", order), fmt.Sprintf(`{"order":%d,"cents":4900}`, order))
	return errors.Join(append(faults, err)...)
}

func (d demo) send(method, path, key, body string) (answer string, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	r, err := http.NewRequestWithContext(ctx, method, d.proxy+path, strings.NewReader(body))
	if err != nil {
		return "", err
	}
	r.SetBasicAuth("demo", "demo")
	if body != "" {
		r.Header.Set("Content-Type", "application/json")
	}
	if key != "" {
		r.Header.Set("Idempotency-Key", key)
	}
	response, err := http.DefaultTransport.RoundTrip(r)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	return string(text), err
}
