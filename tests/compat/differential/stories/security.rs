use serde_json::{Value, json};

use super::super::side::{NOBODY, STRANGER};
use super::{Run, Topic, batch, with};

pub fn acls(run: &mut Run<'_>) {
    let topic = Topic::create(run, "guarded", 1, &[]);
    let acl = json!({"ResourceType": 2, "ResourceName": topic.name, "Principal": format!("User:{STRANGER}"), "Host": "*",
        "Operation": 4, "PermissionType": 3});
    let any = json!({"ResourceTypeFilter": 1, "ResourceNameFilter": topic.name, "PatternTypeFilter": 2, "PrincipalFilter": null,
        "HostFilter": null, "Operation": 1, "PermissionType": 1});
    let further = [
        json!({}),
        json!({"ResourceName": run.name(""), "ResourcePatternType": 4, "Operation": 3}),
        json!({"Operation": 2, "PermissionType": 2}),
        json!({"ResourceType": 4}),
        json!({"Principal": "bob"}),
    ];
    for changes in further {
        run.ask("CreateAcls", json!({"Creations": [with(&acl, changes)]}));
        run.ask_as(STRANGER, "Produce", run.version("Produce"), topic.produce(0, batch(run.time_ms, &["a"])));
        run.ask_as(STRANGER, "InitProducerId", 5, json!({"TransactionalId": null}));
        run.ask_as(STRANGER, "Fetch", run.version("Fetch"), topic.fetch(&[(0, 0)]));
        run.ask_as(
            STRANGER,
            "Metadata",
            12,
            json!({"Topics": [{"Name": topic.name}], "IncludeTopicAuthorizedOperations": true}),
        );
    }
    run.ask("DescribeAcls", any.clone());
    run.ask("DescribeAcls", with(&any, json!({"PatternTypeFilter": 3, "Operation": 4})));
    // Two fields keep the observer's rights out of it, as only one is spoilt.
    let own = with(&any, json!({"PatternTypeFilter": 3, "PrincipalFilter": acl["Principal"]}));
    run.ask("DeleteAcls", json!({"Filters": [with(&own, json!({"PermissionType": 2})), own]}));
    run.ask("DescribeAcls", any);
}

pub fn users(run: &mut Run<'_>) {
    let name = run.name("user");
    let new =
        json!({"Name": name, "Mechanism": 1, "Iterations": 4096, "Salt": "salt", "SaltedPassword": "s".repeat(32)});
    let (describing, deleted) = (json!({"Users": [{"Name": name}]}), json!({"Name": name, "Mechanism": 1}));
    run.ask("DescribeUserScramCredentials", describing.clone());
    let requests = [
        json!({"Upsertions": [new]}),
        json!({"Upsertions": [with(&new, json!({"Mechanism": 2, "Iterations": 8192}))]}),
        json!({"Upsertions": [with(&new, json!({"Iterations": 100}))]}),
        json!({"Upsertions": [new], "Deletions": [deleted]}),
        json!({"Deletions": [deleted]}),
        json!({"Deletions": [deleted]}),
    ];
    for request in requests {
        run.ask("AlterUserScramCredentials", request);
        run.ask("DescribeUserScramCredentials", describing.clone());
    }
    run.ask("DescribeUserScramCredentials", json!({"Users": null}));
}

pub fn quotas(run: &mut Run<'_>) {
    let [user, client] = ["user", "client-id"].map(|kind| json!({"EntityType": kind, "EntityName": run.name(kind)}));
    let set = |key: &str, value: f64| json!([{"Key": key, "Value": value}]);
    let entries = [
        (json!([user]), set("producer_byte_rate", 1e12)),
        (json!([user, client]), set("consumer_byte_rate", 1e12)),
        (json!([client]), set("producer_byte_rate", 1e12)),
        (json!([user]), set("no_such_rate", 1e12)),
        (json!([client]), json!([{"Key": "producer_byte_rate", "Remove": true}])),
    ];
    let exactly = |it: &Value| json!({"EntityType": it["EntityType"], "Match": it["EntityName"]});
    for (entity, ops) in entries {
        run.ask("AlterClientQuotas", json!({"Entries": [{"Entity": entity, "Ops": ops}]}));
        let components = Value::from_iter(entity.as_array().unwrap().iter().map(exactly));
        run.ask("DescribeClientQuotas", json!({"Components": components, "Strict": true}));
    }
    run.ask("DescribeClientQuotas", json!({"Components": [exactly(&user)]}));
    run.ask(
        "DescribeClientQuotas",
        json!({"Components": [{"EntityType": "client-id", "MatchType": 2, "Match": null}]}),
    );
    run.ask("DescribeClientQuotas", json!({}));
}

pub fn logging_in(run: &mut Run<'_>) {
    let (version, handshake) = (run.version("SaslAuthenticate"), |name: &str| json!({"Mechanism": name}));
    let token = |password: &str| json!({"AuthBytes": format!("\0{STRANGER}\0{STRANGER}-{password}")});
    let cluster = ("DescribeCluster", 0, json!({}));
    let tries = [
        vec![("SaslHandshake", 1, handshake("PLAIN")), ("SaslAuthenticate", version, token("secret")), cluster.clone()],
        vec![("SaslHandshake", 1, handshake("PLAIN")), ("SaslAuthenticate", version, token("guess")), cluster.clone()],
        vec![("SaslHandshake", 1, handshake("SCRAM-SHA-256")), ("SaslAuthenticate", version, token("secret"))],
        vec![("SaslHandshake", run.version("SaslHandshake"), handshake("GSSAPI")), cluster.clone()],
        vec![("SaslHandshake", 0, handshake("PLAIN"))],
        vec![("ApiVersions", 0, json!({})), cluster],
        vec![("SaslAuthenticate", version, token("secret"))],
    ];
    for requests in tries {
        run.reconnect();
        for (api, version, request) in requests {
            run.ask_as(NOBODY, api, version, request);
        }
    }
    run.ask_as(STRANGER, "SaslAuthenticate", version, token("secret"));
}
