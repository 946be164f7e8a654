//! Certificates as OpenSSL makes them: each works, or is refused in plain words with the way out.

use crate::harness::{Cluster, assert_contains, electd, free_address, network::shell, output};

const P256: &str = "ec -pkeyopt ec_paramgen_curve:P-256";
const P521: &str = "ec -pkeyopt ec_paramgen_curve:P-521";
const NAME: &str = "-addext subjectAltName=DNS:web";
const LEAF: &str = "-addext basicConstraints=CA:FALSE";

/// `issue NAME SIGNER DAYS KEY OPTIONS...`, where a signer of `-` means itself.
const ISSUE: &str = r#"issue() {
    name=$1 signer=$2 days=$3; shift 3
    [ "$signer" = - ] || set -- "$@" -CA "$signer.crt" -CAkey "$signer.key"
    openssl req -x509 -noenc -subj "/CN=$name" -days "$days" -keyout "$name.key" -out "$name.crt" -newkey "$@"
}"#;

/// One voter, on the `tls.crt`, `tls.key` and `ca.crt` that `script` leaves.
fn with_files(script: &str) -> Cluster {
    let mut cluster = Cluster::new(1, 0);
    shell(&format!("cd {}; {ISSUE}; {script}", cluster.path("").display()));
    for (flag, file) in [("tls-cert", "tls.crt"), ("tls-key", "tls.key"), ("tls-ca", "ca.crt")] {
        let path = cluster.path(file);
        cluster.set(flag, path.display());
    }
    cluster.set("election", "web");
    cluster
}

fn under(ca: &str, own: &str) -> String {
    format!("issue ca - 90 {ca}; issue tls ca 90 {own}")
}

#[tokio::test]
#[ignore = "needs OpenSSL 3"]
async fn what_cannot_work_is_refused_in_plain_words() {
    let usual = format!("{P256} {NAME} {LEAF}");
    let then = |more: &str| format!("{}; {more}", under(P256, &usual));
    for (script, way_out) in [
        (under(P256, &format!("{P521} {NAME} {LEAF}")), "use ECDSA on P-256 or P-384"),
        (under(P256, &format!("rsa:1024 {NAME} {LEAF}")), "RSA of 2,048 to 4,096 bits"),
        (under(P256, &format!("ed448 {NAME} {LEAF}")), "kind or size of key is not supported"),
        (under(P521, &usual), "for the CA's key use ECDSA"),
        (under("rsa:1024", &usual), "the CA's key is too short"),
        (under("rsa:2048", &format!("{usual} -sha1")), "sign it with SHA-256"),
        (under(P256, &format!("{P256} {NAME}")), "basicConstraints=CA:FALSE"),
        (under(P256, &format!("{P256} {LEAF}")), "subjectAltName=DNS:web"),
        (
            under(P256, &format!("{usual} -addext extendedKeyUsage=serverAuth")),
            "serverAuth,clientAuth",
        ),
        (under(P256, &format!("{usual} -addext 1.2.3.4=critical,ASN1:NULL")), "critical extension"),
        (
            under(&format!("{P256} -addext 'nameConstraints=permitted;DNS:db'"), &usual),
            "name constraints",
        ),
        (then(&format!("issue ca - 90 {P256}")), "from another CA"),
        (
            then(&format!("issue other - 90 {P256}; mv other.crt ca.crt")),
            "is not from a trusted CA",
        ),
        (then("cp ca.key tls.key"), "is not the first certificate's"),
        (then("cat ca.crt tls.crt >both; mv both tls.crt"), "before any CA's"),
        (then("openssl x509 -in tls.crt -outform der -out der; mv der tls.crt"), "openssl x509"),
        (
            then("openssl ec -in tls.key -aes128 -passout pass:test -out x; mv x tls.key"),
            "openssl pkey",
        ),
    ] {
        let (code, text) = output(&mut with_files(&script)[1].command()).await;
        assert_eq!(code, 2, "{script}");
        assert_contains(&text, &[way_out]);
        let is_rust = |word: &str| {
            word.chars()
                .zip(word.chars().skip(1))
                .any(|(a, b)| a.is_lowercase() && b.is_uppercase())
        };
        let dumped =
            text.split_whitespace().find(|word| is_rust(word) && !word.contains(['/', '=']));
        assert_eq!(dumped, None, "{text}");
    }
}

#[tokio::test]
#[ignore = "needs OpenSSL 3"]
async fn what_can_work_does() {
    for script in [
        under("rsa:2048", &format!("ed25519 {LEAF} -addext subjectAltName=DNS:WEB")),
        under("ec -pkeyopt ec_paramgen_curve:P-384", &format!("rsa:2048 {NAME} {LEAF}")),
        format!("issue tls - 90 {P256} {NAME} {LEAF}; cp tls.crt ca.crt"),
        format!(
            "{}; printf '# caf\\351\\n' >>ca.crt",
            under(P256, &format!("{P256} {NAME} {LEAF}"))
        ),
    ] {
        let (mut cluster, public) = (with_files(&script), free_address());
        cluster.set("grpc-public", &public).set("grpc-public-tls", true).start().await;
        let mut reelect = electd(["reelect", "--endpoint", &public, "--election=web"]);
        reelect.args(["--tls-ca=ca.crt", "--tls-cert=tls.crt", "--tls-key=tls.key"]);
        let (code, text) = output(reelect.current_dir(cluster.path(""))).await;
        assert_eq!(code, 0, "{script}: {text}");
    }
}

#[tokio::test]
#[ignore = "needs OpenSSL 3"]
async fn the_expiry_covers_the_whole_chain() {
    let mut cluster = with_files(&format!(
        "issue root - 20 {P256}; issue unused - 900 {P256}; cat unused.crt root.crt >ca.crt
         issue middle root 10 {P256}; issue tls middle 90 {P256} {NAME} {LEAF}; cat middle.crt >>tls.crt"
    ));
    cluster[1].start();
    for (certificate, days) in [("member", 10.0), ("ca", 20.0)] {
        let series =
            format!("electd_certificate_expiry_timestamp_seconds{{certificate=\"{certificate}\"}}");
        let left = cluster[1].metric(&series).await
            - std::time::UNIX_EPOCH.elapsed().unwrap().as_secs_f64();
        assert_eq!((left / 86_400.0).round(), days, "{certificate}");
    }
}
