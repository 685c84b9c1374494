use super::Operation::*;
use super::*;

/// Such as `allow User:ada * read orders`. A name that ends in `…` is a prefix.
fn acl(line: &str) -> Acl {
    let [permission, principal, host, operation, name] = Vec::from_iter(line.split(' '))[..] else {
        panic!("{line}")
    };
    let operation = *Operation::ALL.iter().find(|known| known.word() == operation).unwrap();
    let permission = *Permission::ALL.iter().find(|known| known.word() == permission).unwrap();
    let pattern = if name.ends_with('…') { PatternType::Prefixed } else { PatternType::Literal };
    let numbers = [ResourceType::Topic as i8, pattern as i8, operation as i8, permission as i8];
    Acl::new(numbers, [name.trim_end_matches('…'), principal, host]).unwrap()
}

fn acls(lines: &[&str]) -> Acls {
    let mut acls = Acls::default();
    lines.iter().for_each(|line| acls.insert(acl(line)));
    acls
}

fn ada(allow_if_no_acl_found: bool) -> Asker {
    let host = "::ffff:10.1.2.3".parse().unwrap();
    Asker { principal: "User:ada".into(), host, allow_if_no_acl_found }
}

#[test]
fn each_case_is_judged_as_kafka_judges_it() {
    let cases: &[(&[&str], Operation, bool)] = &[
        (&[], Read, false),
        (&["allow User:ada * read orders"], Read, true),
        (&["allow User:ada * read orders"], Describe, true),
        (&["allow User:ada * read orders"], Write, false),
        (&["allow User:ada * alter-configs orders"], DescribeConfigs, true),
        (&["allow User:ada * alter-configs orders"], Describe, false),
        (&["allow User:bo * all orders", "allow Group:ada * all orders"], Read, false),
        (&["allow User:* * all *"], Delete, true),
        (&["allow User:ada * read *…", "allow User:ada * read order"], Read, false),
        (
            &[
                "allow User:ada * read o…",
                "deny User:ada * read ordep…",
                "deny User:ada * read oé…",
            ],
            Read,
            true,
        ),
        (
            &["allow User:ada * read orders…", "deny User:* * all o…", "deny User:bo * all or…"],
            Read,
            false,
        ),
        (&["allow User:ada * all orders", "deny User:ada * read *"], Read, false),
        (&["allow User:ada * all orders", "deny User:ada * read *"], Describe, true),
        (&["allow User:ada 10.1.2.3 read orders"], Read, true),
        (&["allow User:ada 10.1.2.4 read orders", "allow User:ada ::/0 read orders"], Read, false),
        (&["allow User:ada 10.0.0.0/8 read orders", "deny User:ada 10.1.3.0/24 all *"], Read, true),
    ];
    for &(lines, operation, expected) in cases {
        let allowed = acls(lines).allow(&ada(false), operation, ResourceType::Topic, "orders");
        assert_eq!(allowed, expected, "{operation} under {lines:?}");
        assert!(!acls(lines).allow(&ada(false), operation, ResourceType::Group, "orders"));
    }
}

#[test]
fn a_resource_is_unruled_only_if_no_rule_is_about_it_for_anybody() {
    let mut acls = acls(&["allow User:bo * read o…"]);
    let allow = |acls: &Acls, name| acls.allow(&ada(true), Write, ResourceType::Topic, name);
    assert_eq!([allow(&acls, "orders"), allow(&acls, "prices")], [false, true]);
    acls.remove(&acl("allow User:bo * read o…"));
    assert!(allow(&acls, "orders") && acls.count() == 0);
}

#[test]
fn some_topic_is_allowed_unless_all_that_are_granted_are_denied() {
    let some = |lines| acls(lines).allow_some(&ada(false), Write, ResourceType::Topic);
    assert!(some(&["allow User:ada * write ab…", "deny User:ada * all ab"]));
    assert!(some(&["allow User:ada * all a"]) && some(&["allow User:* * all *"]));
    assert!(!some(&["allow User:ada * write ab…", "deny User:ada * all a…"]));
    assert!(!some(&["allow User:ada * read a", "allow User:bo * write a"]));
}

#[test]
fn a_filter_takes_rules_by_their_names_or_by_what_they_apply_to() {
    let lines = ["*", "orders", "other", "or…", "orders…"]
        .map(|name| format!("allow User:a * read {name}"));
    let acls = acls(&lines.each_ref().map(String::as_str));
    let names = |pattern| {
        let filter = Filter {
            numbers: [ANY, pattern, ANY, ANY],
            name: Some("orders".into()),
            ..Filter::ALL
        };
        Vec::from_iter(acls.matching(&filter).into_iter().map(|acl| acl.name)).join(" ")
    };
    assert_eq!(
        [MATCH, ANY, PatternType::Literal as i8].map(names),
        ["* orders or orders", "orders orders", "orders"]
    );
}
