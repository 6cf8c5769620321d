package credential

import (
	"errors"
	"net/url"
)

// CheckTokenURL says whether text can be the address of an OAuth2 issuer. Its error does not quote it.
func CheckTokenURL(text string) error {
	if u, err := url.Parse(text); err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		return errors.New("want the token's URL, such as https://auth.example.com/oauth/token")
	}
	return nil
}
