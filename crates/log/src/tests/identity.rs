//! Identity files that differ from what the store has recorded.

use super::damage::{SETTINGS, closed, visible};
use super::{Rig, values};
use crate::inspect::{Harm, repair_on};
use crate::internal::Id;

const TOPIC_ID: &str = "t-0/partition.metadata";
const META: &str = "meta.properties";

impl Rig {
    /// If `file` names another identity than is recorded, checks that this is refused with the file
    /// left alone, and then deletes the file, as the message advises.
    pub(super) fn resolve_conflict(&self, file: &str) {
        if ![TOPIC_ID, META].contains(&file) {
            return;
        }
        let report = self.verify();
        let Some(found) = report.damage().find(|found| found.harm == Harm::Data) else { return };
        assert!(
            found.path.ends_with(file) && found.to_string().contains("has recorded"),
            "{found}"
        );
        let copy = self.copy();
        let opened =
            Rig::on(copy.disk.clone(), self.now()).and_then(|rig| rig.try_log("t", &SETTINGS));
        assert_eq!(opened.unwrap_err().to_string(), found.to_string());
        assert_eq!(copy.read(file), self.read(file));
        let (disk, scope) = self.scope();
        let repaired = repair_on(&disk, &scope, false, &|_, _| (), &mut |_| ()).unwrap();
        assert!(repaired.left.contains(found), "{repaired:?}");
        assert_eq!(copy.read(file), self.read(file));
        self.lose(file);
    }
}

fn change_topic_id(rig: &Rig) {
    rig.edit(TOPIC_ID, |bytes| bytes[25] = if bytes[25] < b'a' { b'z' } else { b'0' });
}

#[test]
fn a_file_with_other_ids_is_refused_until_it_is_deleted() {
    let (good, records) = closed();
    let changes: [(_, fn(&Rig)); 3] = [
        (TOPIC_ID, change_topic_id),
        (TOPIC_ID, |rig| {
            let other = format!("version: 0\ntopic_id: {}", Id::random());
            rig.edit(TOPIC_ID, |bytes| *bytes = other.into());
        }),
        (META, |rig| rig.edit(META, |bytes| bytes.extend(b"node.id=27\n"))),
    ];
    for (file, change) in changes {
        let rig = good.copy();
        change(&rig);
        rig.resolve_conflict(file);
        assert!(rig.try_read(file).is_err(), "{file}");
        let rig = rig.after_kill();
        assert_eq!(visible(&rig.log("t", &SETTINGS)), records);
        assert_eq!(rig.read(file), good.read(file));
    }
}

#[test]
fn a_file_with_the_same_ids_in_other_words_is_reported_and_written_again() {
    let (good, _) = closed();
    let rig = good.copy();
    rig.edit(META, |bytes| bytes.extend(b"# a comment\n"));
    assert_eq!(Vec::from_iter(rig.verify().damage().map(|found| found.harm)), [Harm::Derived]);
    assert_eq!(rig.after_kill().read(META), good.read(META));
}

#[test]
fn what_only_the_journal_has_outlives_a_refused_topic_id() {
    for seed in 0..8 {
        let rig = Rig::new();
        rig.log("t", &[]).append(["acknowledged"]).unwrap();
        rig.commit();
        change_topic_id(&rig);
        let rig = rig.after_power_cut(seed);
        assert!(rig.try_log("t", &[]).unwrap_err().to_string().contains("has recorded"));
        rig.store.close().unwrap();
        rig.lose(TOPIC_ID);
        assert_eq!(values(&rig.after_kill().log("t", &[])), ["acknowledged"], "{seed}");
    }
}

#[test]
fn a_power_cut_during_a_change_of_identity_leaves_the_old_or_the_new() {
    for changes in 0..30 {
        let rig = Rig::new();
        let old = rig.store.identity().cluster_id();
        rig.disk.fail_after(changes);
        let is_set = rig.store.identity().set("new", Id::random()).is_ok();
        let found = rig.after_power_cut(changes as u64).store.identity().cluster_id();
        assert!(found == "new" || (found == old && !is_set), "{changes}");
    }
}
