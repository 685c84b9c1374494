package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"os"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

// securedRoundTrip writes a record and reads one back. The lines of its input are the fields of
// Way in harness/clients/secured.py, after the address.
func securedRoundTrip(address, topic string) error {
	input, err := io.ReadAll(os.Stdin)
	if err != nil {
		return err
	}
	way := strings.Split(string(input), "\n")
	options := []kgo.Opt{kgo.SeedBrokers(address), kgo.ConsumeTopics(topic), kgo.RequestRetries(0)}
	if way[0] != "" {
		config, err := tlsConfig(way[0], way[1])
		if err != nil {
			return err
		}
		options = append(options, kgo.DialTLSConfig(config))
	}
	login := scram.Auth{User: way[3], Pass: way[4]}
	mechanisms := map[string]sasl.Mechanism{
		"PLAIN":         plain.Auth{User: login.User, Pass: login.Pass}.AsMechanism(),
		"SCRAM-SHA-256": login.AsSha256Mechanism(),
		"SCRAM-SHA-512": login.AsSha512Mechanism(),
		"OAUTHBEARER": oauth.Oauth(func(ctx context.Context) (oauth.Auth, error) {
			return fetchToken(ctx, way[5], login.User, login.Pass)
		}),
	}
	if way[2] != "" {
		options = append(options, kgo.SASL(mechanisms[way[2]]))
	}
	client, err := kgo.NewClient(options...)
	if err != nil {
		return err
	}
	defer client.Close()

	ctx := context.Background()
	if err := client.Ping(ctx); err != nil {
		return err
	}
	if err := client.ProduceSync(ctx, &kgo.Record{Topic: topic, Value: []byte("hello")}).FirstErr(); err != nil {
		return err
	}
	if read := client.PollFetches(ctx); read.Err() != nil || string(read.Records()[0].Value) != "hello" {
		return errors.Join(read.Err(), errors.New("it was not read back"))
	}
	return nil
}

// fetchToken gets a token with a client's credentials, which franz-go leaves to its user.
func fetchToken(ctx context.Context, url, id, secret string) (oauth.Auth, error) {
	form := strings.NewReader("grant_type=client_credentials")
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, form)
	if err != nil {
		return oauth.Auth{}, err
	}
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	request.SetBasicAuth(id, secret)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return oauth.Auth{}, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return oauth.Auth{}, errors.New("the identity provider answers " + response.Status)
	}
	var grant struct {
		Token string `json:"access_token"`
	}
	err = json.NewDecoder(response.Body).Decode(&grant)
	return oauth.Auth{Token: grant.Token}, err
}

func tlsConfig(trusted, own string) (*tls.Config, error) {
	pem, err := os.ReadFile(trusted)
	config := &tls.Config{RootCAs: x509.NewCertPool()}
	config.RootCAs.AppendCertsFromPEM(pem)
	if err == nil && own != "" {
		config.Certificates = make([]tls.Certificate, 1)
		config.Certificates[0], err = tls.LoadX509KeyPair(own, own)
	}
	return config, err
}
