package electd

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"os"
	"regexp"
	"strings"
)

// TLS says how to reach a grpc_public listener that has grpc_public_tls. The files are read for each
// connection, so a client outlives a rotation.
type TLS struct {
	// CA is the PEM file of the CAs to trust.
	CA string
	// Ensemble is the name that the node's certificate must carry. A wildcard does not count.
	Ensemble string
	// Certificate and Key are PEM files to show to the node: both, or neither. Reelect needs them.
	Certificate, Key string
}

var dnsName = regexp.MustCompile(`^[\w-]+(\.[\w-]+)*$`)

func (t *TLS) load() (*tls.Config, error) {
	switch {
	case !dnsName.MatchString(t.Ensemble) || net.ParseIP(t.Ensemble) != nil:
		return nil, fmt.Errorf("the ensemble's name %q cannot stand in a certificate; use letters, digits, dots and dashes", t.Ensemble)
	case t.CA == "":
		return nil, fmt.Errorf("TLS needs the file of a CA to trust")
	case (t.Certificate == "") != (t.Key == ""):
		return nil, fmt.Errorf("give both a certificate and its key, or neither")
	}
	authorities, err := os.ReadFile(t.CA)
	if err != nil {
		return nil, fmt.Errorf("cannot read the CA: %w", err)
	}
	config := &tls.Config{
		RootCAs:          x509.NewCertPool(),
		ServerName:       t.Ensemble,
		MinVersion:       tls.VersionTLS12,
		NextProtos:       []string{"h2"},
		VerifyConnection: t.checkMember,
	}
	if !config.RootCAs.AppendCertsFromPEM(authorities) {
		return nil, fmt.Errorf("%s holds no PEM certificate", t.CA)
	}
	if t.Certificate != "" {
		identity, err := tls.LoadX509KeyPair(t.Certificate, t.Key)
		if err != nil {
			return nil, fmt.Errorf("cannot use %s with %s: %w", t.Certificate, t.Key, err)
		}
		config.Certificates = []tls.Certificate{identity}
	}
	return config, nil
}

// checkMember follows the usual validation, which accepts wildcards.
func (t *TLS) checkMember(session tls.ConnectionState) error {
	for _, name := range session.PeerCertificates[0].DNSNames {
		if strings.EqualFold(name, t.Ensemble) {
			return nil
		}
	}
	return fmt.Errorf("the node's certificate does not carry the exact name %q", t.Ensemble)
}
