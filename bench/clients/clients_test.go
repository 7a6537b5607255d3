package clients

import (
	"encoding/json"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"github.com/stripe/stripe-go/v85"

	"github.com/weir/weir/middleware"
	"github.com/weir/weir/retryclient"
)

func complete(t *testing.T, url string, options ...option.RequestOption) (string, error) {
	// The service alone, unlike openai.NewClient, takes nothing from the environment.
	chat := openai.NewChatCompletionService(option.WithBaseURL(url), option.WithAPIKey("test"))
	completion, err := chat.New(t.Context(), openai.ChatCompletionNewParams{
		Model: "test", Messages: []openai.ChatCompletionMessageParamUnion{openai.UserMessage("hello")},
	}, options...)
	if err != nil {
		return "", err
	}
	return completion.ID, nil
}

func TestOpenAI(t *testing.T) {
	t.Parallel()
	getsThrough(t, refusal, middleware.WriteOpenAIError, func(t *testing.T, url string) (string, error) { return complete(t, url) })
	getsThrough(t, loss, middleware.WriteOpenAIError, func(t *testing.T, url string) (string, error) {
		return complete(t, url, option.WithHeader("Idempotency-Key", "order-1"))
	})
}

func TestOpenAISendsNoKeyOfItsOwn(t *testing.T) {
	t.Parallel()
	s := startWeir(t, loss, nil)
	if _, err := complete(t, s.url); err != nil {
		t.Error(err)
	}
	s.want(t, 2, "200", "200")
}

func TestOpenAIReadsOurErrorAsARateLimit(t *testing.T) {
	t.Parallel()
	_, err := complete(t, startWeir(t, refusal, middleware.WriteOpenAIError).url, option.WithMaxRetries(0))
	e, _ := errors.AsType[*openai.Error](err)
	if e == nil || e.StatusCode != http.StatusTooManyRequests || e.Type != "rate_limit_error" || e.Code != "rate_limited" || e.Message == "" {
		t.Errorf("got %v", err)
	}
}

func charge(t *testing.T, url string, client *http.Client, retries int64) (string, error) {
	backends := stripe.NewBackendsWithConfig(&stripe.BackendConfig{
		URL: &url, HTTPClient: client, MaxNetworkRetries: &retries,
		EnableTelemetry: new(false), LeveledLogger: &stripe.LeveledLogger{Level: stripe.LevelNull},
	})
	intent, err := stripe.NewClient("test", stripe.WithBackends(backends)).V1PaymentIntents.Create(t.Context(),
		&stripe.PaymentIntentCreateParams{Amount: new(int64(500)), Currency: new("usd")})
	if err != nil {
		return "", err
	}
	return intent.ID, nil
}

func TestStripe(t *testing.T) {
	t.Parallel()
	getsThrough(t, loss, nil, func(t *testing.T, url string) (string, error) { return charge(t, url, new(http.Client), 2) })

	// Stripe's client retries no 429 but its own lock timeout.
	s := startWeir(t, refusal, nil)
	_, err := charge(t, s.url, new(http.Client), 2)
	if e, _ := errors.AsType[*stripe.Error](err); e == nil || e.HTTPStatusCode != http.StatusTooManyRequests || e.Code != "rate_limited" {
		t.Errorf("got %v, want Stripe's error with our status and code", err)
	}
	s.want(t, 0, "429")
}

func TestSDKsOverRetryclient(t *testing.T) {
	t.Parallel()
	client, err := retryclient.New(retryclient.Config{AddIdempotencyKey: true})
	if err != nil {
		t.Fatal(err)
	}
	for name, pay := range map[string]func(*testing.T, string) (string, error){
		"stripe": func(t *testing.T, url string) (string, error) { return charge(t, url, client, 0) },
		"openai": func(t *testing.T, url string) (string, error) {
			return complete(t, url, option.WithHTTPClient(client), option.WithMaxRetries(0))
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			getsThrough(t, refusal, nil, pay)
			getsThrough(t, loss, nil, pay)
		})
	}
}

func idIn(body []byte, err error) (string, error) {
	var payment struct{ ID string }
	if err == nil {
		err = json.Unmarshal(body, &payment)
	}
	return payment.ID, err
}

func TestGot(t *testing.T) {
	t.Parallel()
	for _, f := range []fault{refusal, loss} {
		getsThrough(t, f, nil, func(t *testing.T, url string) (string, error) {
			return idIn(command(t, "node", "got.js", url).Output())
		})
	}
}

func TestCurl(t *testing.T) {
	t.Parallel()
	for f, flags := range map[fault][]string{refusal: nil, loss: {"--retry-all-errors"}} {
		getsThrough(t, f, nil, func(t *testing.T, url string) (string, error) {
			out := filepath.Join(t.TempDir(), "body")
			args := []string{"--disable", "--noproxy", "*", "--silent", "--retry", "3", "--output", out, "--header", "Idempotency-Key: order-1", "--data", "{}", url}
			if err := command(t, "curl", append(args, flags...)...).Run(); err != nil {
				return "", err
			}
			return idIn(os.ReadFile(out))
		})
	}
}
