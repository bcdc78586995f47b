use std::net::IpAddr;
use std::sync::Arc;

use super::*;
use crate::config::{AccessConfig, Login, Offer, Secret};
use crate::metadata::{Acl, Image, Operation, Record, ResourceType};
use crate::types::{Mechanism, ScramHash};

const SHA_256: Mechanism = Mechanism::Scram(ScramHash::Sha256);
const MECHANISMS: [Mechanism; 3] = [Mechanism::Plain, SHA_256, Mechanism::Scram(ScramHash::Sha512)];

fn login(mechanism: Mechanism, user: &str, password: &str) -> Login {
    Login { mechanism, user: user.to_owned(), password: Secret::new(password) }
}

/// With the stored user `a,=b`, and the node's own login.
fn server(mechanism: Mechanism, users: &[(&str, &str)]) -> (Exchange, Image) {
    let mut image = Image::default();
    for hash in ScramHash::ALL {
        image.apply(&Record::SetCredential("a,=b".to_owned(), hash, Some(new_credential(hash, "stored"))));
    }
    let users = users.iter().map(|(name, password)| (name.to_string(), Secret::new(*password))).collect();
    (Exchange::new(Offer { mechanism, users, max_session: None }, Some(login(mechanism, "node", "own"))), image)
}

/// `tamper` may change each of the client's tokens.
fn log_in(
    (mut exchange, image): (Exchange, Image),
    (user, password): (&str, &str),
    tamper: impl Fn(String) -> String,
) -> Result<String, LoginFailure> {
    let mut client = Supplicant::new(login(exchange.mechanism(), user, password));
    let mut token = client.first();
    loop {
        match exchange.step(tamper(String::from_utf8(token).unwrap()).as_bytes(), &image)? {
            Progress::Challenge(next, challenge) => {
                // A client refuses a challenge with another nonce than its own.
                (exchange, token) = (next, client.step(&challenge).map_err(|_| LoginFailure::Malformed)?.unwrap())
            }
            Progress::Accepted(user, last) => return client.step(&last).map(|_| user).map_err(|it| panic!("{it}")),
        }
    }
}

#[test]
fn scram_gives_the_example_of_rfc_7677() {
    let mut client = Supplicant::with_nonce(login(SHA_256, "user", "pencil"), "rOprNGfwEbeRWgbNEkqO".to_owned());
    let nonce = "r=rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0";
    let answer = client.step(format!("{nonce},s=W22ZaJ0SNY7soEsUEjb6gQ==,i=4096").as_bytes()).unwrap().unwrap();
    assert_eq!(answer, format!("c=biws,{nonce},p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ=").as_bytes());
    assert!(client.step(b"v=AAAA").is_err());
    assert_eq!(client.step(b"v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4="), Ok(None));
}

#[test]
fn each_kind_of_user_logs_in_with_its_own_password_only() {
    for mechanism in MECHANISMS {
        let attempt = |users, who| log_in(server(mechanism, users), who, |token| token);
        for (users, user, password) in
            [(&[][..], "a,=b", "stored"), (&[], "node", "own"), (&[("c", "listed")], "c", "listed")]
        {
            assert_eq!(attempt(users, (user, password)).as_deref(), Ok(user));
            for wrong in ["", "other"] {
                assert_eq!(attempt(users, (user, wrong)), Err(LoginFailure::WrongPassword(user.to_owned())));
                assert_eq!(attempt(users, ("nobody", wrong)), Err(LoginFailure::UnknownUser));
            }
        }
        assert_eq!(attempt(&[("c", "listed")], ("a,=b", "stored")).is_ok(), mechanism != Mechanism::Plain);
    }
}

#[test]
fn no_changed_token_logs_in_or_panics() {
    let mut rng = fastrand::Rng::with_seed(1);
    for mechanism in MECHANISMS {
        for (at, is_last, other) in (0..40).map(|_| (rng.usize(..), rng.bool(), rng.choice(["", ",", "=", "\0", "é"])))
        {
            let tamper = |mut token: String| {
                if mechanism == Mechanism::Plain || token.starts_with("c=") == is_last {
                    let at = at % token.len();
                    token.replace_range(at..=at, other.filter(|it| **it != token[at..=at]).unwrap_or("?"));
                }
                token
            };
            assert!(log_in(server(mechanism, &[]), ("node", "own"), tamper).is_err());
        }
        let as_other = |token: String| token.replace("n,,", "n,a=root,").replace("\0node", "root\0node");
        assert_eq!(log_in(server(mechanism, &[]), ("node", "own"), as_other), Err(LoginFailure::Impersonation));
    }
}

/// Kafka's rules, the slow way.
fn by_definition(acls: &[Acl], who: &Identity, operation: Operation, name: &str) -> Option<bool> {
    let covers =
        |acl: &&Acl| if acl.is_prefix { name.starts_with(&acl.name) } else { acl.name == name || acl.name == "*" };
    let says = |allows: bool, operations: &[Operation]| {
        acls.iter().filter(covers).any(|acl| {
            (acl.allows == allows && (acl.operation == Operation::All || operations.contains(&acl.operation)))
                && ["User:*", &format!("User:{}", who.principal.user())].contains(&&*acl.principal)
                && ["*", &who.address.to_string()].contains(&&*acl.host)
        })
    };
    let implying = match operation {
        Operation::Describe => vec![operation, Operation::Read, Operation::Write, Operation::Delete, Operation::Alter],
        Operation::DescribeConfigs => vec![operation, Operation::AlterConfigs],
        _ => vec![operation],
    };
    acls.iter().find(covers).map(|_| !says(false, &[operation]) && says(true, &implying))
}

#[test]
fn acls_permit_what_kafkas_rules_say() {
    let who = Identity { principal: Principal::new("a"), address: IpAddr::from([127, 0, 0, 1]) };
    let config = AccessConfig { has_acls: true, ..AccessConfig::default() };
    crate::seeds::each_seed(0..300, |seed| {
        let mut rng = fastrand::Rng::with_seed(seed);
        let name = |rng: &mut fastrand::Rng| -> String {
            (0..rng.usize(1..4)).filter_map(|_| rng.choice(['a', 'b', 'é', 'è', '*'])).collect()
        };
        let operation = |rng: &mut fastrand::Rng| Operation::ALL[rng.usize(..10)];
        let (mut image, mut acls) = (Image::default(), Vec::new());
        for _ in 0..rng.usize(..60) {
            let acl = Acl {
                resource: ResourceType::Topic,
                is_prefix: rng.bool(),
                name: name(&mut rng),
                principal: rng.choice(["User:a", "User:a", "User:ab", "User:*"]).unwrap().to_owned(),
                host: rng.choice(["*", "*", "127.0.0.1", "127.0.0.2"]).unwrap().to_owned(),
                operation: operation(&mut rng),
                allows: rng.u8(..4) > 0,
            };
            let (acl, exists) =
                rng.choice(&acls).filter(|_| rng.u8(..5) == 0).cloned().map_or((acl, true), |it| (it, false));
            acls.retain(|it| *it != acl);
            acls.extend(exists.then(|| acl.clone()));
            image.apply(&Record::SetAcl(Arc::new(acl), exists));
        }
        let mut restored = Image::default();
        image.to_records().iter().for_each(|record| restored.apply(record));
        assert!(restored == image && image.acls().len() == acls.len());
        let authorizer = Authorizer { config: &config, acls: image.acls() };
        for (name, operation) in (0..100).map(|_| (name(&mut rng), operation(&mut rng))) {
            let expected = by_definition(&acls, &who, operation, &name);
            assert_eq!(authorizer.verdict(&who, operation, ResourceType::Topic, &name), expected);
            assert!(expected != Some(true) || authorizer.allows_on_any(&who, operation, ResourceType::Topic));
            assert!(!authorizer.allows(&who, operation, ResourceType::Group, &name));
        }
    });
}

#[test]
fn a_right_that_is_denied_as_a_whole_is_no_right_to_any_topic() {
    let who = Identity { principal: Principal::new("a"), address: IpAddr::from([127, 0, 0, 1]) };
    let writes_any = |rules: &[(&str, bool)]| {
        let mut image = Image::default();
        for &(name, allows) in rules {
            let (principal, host, operation) = ("User:a".to_owned(), "*".to_owned(), Operation::Write);
            let (is_prefix, name) = (name.ends_with('-'), name.to_owned());
            let acl = Acl { resource: ResourceType::Topic, is_prefix, name, principal, host, operation, allows };
            image.apply(&Record::SetAcl(Arc::new(acl), true));
        }
        let config = AccessConfig { has_acls: true, ..AccessConfig::default() };
        Authorizer { config: &config, acls: image.acls() }.allows_on_any(&who, Operation::Write, ResourceType::Topic)
    };
    assert!(writes_any(&[("a-", true), ("a-b", false)]) && writes_any(&[("*", true), ("a-", false)]));
    assert!(
        !writes_any(&[]) && !writes_any(&[("a-b-", true), ("a-", false)]) && !writes_any(&[("a", true), ("*", false)])
    );
}
