package sdktest_test

import (
	"context"
	"crypto/sha256"
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var testCredentials = aws.Credentials{AccessKeyID: "TESTKEY", SecretAccessKey: "test-secret"}

// awsConfig is the client's side of the recipe. When the test ends, every hit must have had a valid signature.
func awsConfig(t *testing.T, api *mock) aws.Config {
	t.Helper()
	proxy, err := url.Parse(load(t, "recipes.md", "AWS").serve(t, api))
	require.NoError(t, err)
	t.Cleanup(func() {
		for _, h := range api.hits() {
			assert.Equal(t, signatureFor(t, h), h.Header.Get("Authorization"))
		}
	})
	return aws.Config{
		Region: "eu-west-1", BaseEndpoint: new("http://aws.localhost"), RetryMaxAttempts: 1,
		HTTPClient:  &http.Client{Transport: &http.Transport{Proxy: http.ProxyURL(proxy)}},
		Credentials: aws.CredentialsProviderFunc(func(context.Context) (aws.Credentials, error) { return testCredentials, nil }),
	}
}

// signatureFor signs what arrived, as AWS does to check it.
func signatureFor(t *testing.T, h hit) string {
	t.Helper()
	claim := regexp.MustCompile(`/(\w+)/aws4_request, SignedHeaders=([^,]+)`).FindStringSubmatch(h.Header.Get("Authorization"))
	require.NotNil(t, claim)
	at, err := time.Parse("20060102T150405Z", h.Header.Get("X-Amz-Date"))
	require.NoError(t, err)
	signed := &http.Request{Method: h.Method, Host: h.Host, URL: new(*h.URL), Header: http.Header{}, ContentLength: h.ContentLength}
	for name := range strings.SplitSeq(claim[2], ";") {
		if name != "host" && name != "content-length" {
			signed.Header[http.CanonicalHeaderKey(name)] = h.Header.Values(name)
		}
	}
	signer := v4.NewSigner(func(o *v4.SignerOptions) { o.DisableURIPathEscaping = claim[1] == "s3" })
	hash := fmt.Sprintf("%x", sha256.Sum256([]byte(h.body)))
	require.NoError(t, signer.SignHTTP(context.WithoutCancel(t.Context()), testCredentials, signed, hash, claim[1], "eu-west-1", at))
	return signed.Header.Get("Authorization")
}

func newS3(t *testing.T, api *mock) *s3.Client {
	t.Helper()
	return s3.NewFromConfig(awsConfig(t, api), func(o *s3.Options) { o.UsePathStyle = true })
}

func s3Error(status int, code string) http.HandlerFunc {
	return answer(status, `<?xml version="1.0" encoding="UTF-8"?>`+"\n<Error><Code>"+code+"</Code></Error>", "Content-Type: application/xml")
}

func TestS3UploadSurvivesAThrottleAndThenAReset(t *testing.T) {
	t.Parallel()
	api, object := newMock(t, s3Error(503, "SlowDown"), drop, answer(200, "")), strings.Repeat("an object ", 300_000)
	_, err := newS3(t, api).PutObject(t.Context(), &s3.PutObjectInput{Bucket: new("bucket"), Key: new("a b/é+1"), Body: strings.NewReader(object)})
	require.NoError(t, err)
	require.Len(t, api.hits(), 3)
	assert.True(t, api.hits()[2].body == object)
}

func TestS3UploadsWaitOutARestart(t *testing.T) {
	t.Parallel()
	api := newMock(t, answer(200, ""))
	client := newS3(t, api)
	require.NoError(t, api.Listener.Close())
	var uploads sync.WaitGroup
	for range 70 {
		uploads.Go(func() {
			_, err := client.PutObject(t.Context(), &s3.PutObjectInput{Bucket: new("bucket"), Key: new("key"), Body: strings.NewReader("object")})
			assert.NoError(t, err)
		})
		time.Sleep(100 * time.Millisecond)
	}
	again, err := tls.Listen("tcp", api.Listener.Addr().String(), api.TLS)
	require.NoError(t, err)
	defer again.Close()
	go func() { _ = http.Serve(again, api.Config.Handler) }()
	uploads.Wait()
	assert.Len(t, api.hits(), 70)
}

func TestS3ErrorsInsideA200(t *testing.T) {
	t.Parallel()
	late := s3Error(200, "InternalError")
	api := newMock(t, late, answer(200, "<CopyObjectResult><ETag>copy</ETag></CopyObjectResult>"),
		late, answer(200, "<CompleteMultipartUploadResult><ETag>whole</ETag></CompleteMultipartUploadResult>"), late)
	client, bucket, key := newS3(t, api), new("bucket"), new("key")

	copied, err := client.CopyObject(t.Context(), &s3.CopyObjectInput{Bucket: bucket, Key: key, CopySource: new("bucket/other")})
	require.NoError(t, err)
	assert.Equal(t, "copy", *copied.CopyObjectResult.ETag)
	completed, err := client.CompleteMultipartUpload(t.Context(), &s3.CompleteMultipartUploadInput{Bucket: bucket, Key: key, UploadId: new("7")})
	require.NoError(t, err)
	assert.Equal(t, "whole", *completed.ETag)

	object, err := client.GetObject(t.Context(), &s3.GetObjectInput{Bucket: bucket, Key: key})
	require.NoError(t, err)
	defer object.Body.Close()
	content, _ := io.ReadAll(object.Body)
	assert.Contains(t, string(content), "InternalError", "an object may hold anything")
	assert.Len(t, api.hits(), 5)
}

func TestDynamoDBRepeatsAThrottledCallButNotOneThatMayHaveRun(t *testing.T) {
	t.Parallel()
	api := newMock(t, answer(400, `{"__type":"com.amazonaws.dynamodb.v20120810#ProvisionedThroughputExceededException"}`),
		answer(200, `{"TableNames":["orders"]}`), answer(500, `{"__type":"com.amazonaws.dynamodb.v20120810#InternalServerError"}`))
	client := dynamodb.NewFromConfig(awsConfig(t, api))
	tables, err := client.ListTables(t.Context(), nil)
	require.NoError(t, err)
	assert.Equal(t, []string{"orders"}, tables.TableNames)

	_, err = client.DeleteTable(t.Context(), &dynamodb.DeleteTableInput{TableName: new("orders")})
	assert.ErrorContains(t, err, "InternalServerError")
	assert.Len(t, api.hits(), 3)
}
