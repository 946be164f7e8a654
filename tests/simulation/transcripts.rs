//! Runs the stories in `stories/`, and compares what happens with what each file says.
//!
//! A line that begins with `$` is a command, and the indented lines after it are what followed.
//! Everything else is prose. `REWRITE=1` writes the files anew, to be reviewed as a diff.

use std::{collections::BTreeSet, fmt::Write, fs, path::Path, time::Duration};

use crate::protocol::{Candidacy, Message, NodeId, ServerState, Stored, Successor};

use crate::{LEASE, ms, world::World};

/// What a reader of a story wants to see: no pings, and no renewals.
#[derive(Default)]
pub struct Narrator {
    seen: BTreeSet<(NodeId, NodeId, String)>,
    /// The time, the sender, the receivers and the words.
    lines: Vec<(Duration, NodeId, Vec<NodeId>, String)>,
}

impl Narrator {
    pub fn note(&mut self, now: Duration, line: &str) {
        self.lines.push((now, 0, Vec::new(), line.to_owned()));
    }

    pub fn stored(&mut self, now: Duration, id: NodeId, stored: &Stored) {
        if let Some(pending) = stored.pending {
            self.note(
                now,
                &format!("{id} writes: epoch {} is pending for {}", pending.epoch, pending.id),
            );
        }
    }

    pub fn sent(&mut self, now: Duration, from: NodeId, to: NodeId, message: &Message) {
        let Some(words) = describe(message) else { return };
        let is_renewed = matches!(message, Message::Claim(_) | Message::Grant(_));
        if is_renewed && !self.seen.insert((from, to, words.clone())) {
            return;
        }
        match self.lines.last_mut() {
            Some((at, sender, receivers, said))
                if (*at, *sender, &*said) == (now, from, &words) =>
            {
                receivers.push(to)
            }
            _ => self.lines.push((now, from, vec![to], words)),
        }
    }

    fn tell(&mut self, text: &mut String) {
        for (at, from, to, words) in self.lines.drain(..) {
            let to: Vec<_> = to.iter().map(NodeId::to_string).collect();
            let route =
                if to.is_empty() { String::new() } else { format!("{from} -> {}: ", to.join(",")) };
            writeln!(text, "    {:4} ms  {route}{words}", at.as_millis()).unwrap();
        }
    }
}

fn describe(message: &Message) -> Option<String> {
    Some(match message {
        Message::Vote(vote) if vote.round == 0 => return None,
        Message::Vote(vote) if vote.candidate.is_abstention() => {
            format!("abstain in round {}", vote.round)
        }
        Message::Vote(vote) => match vote.state {
            ServerState::Looking => {
                format!("vote for {} in round {}", vote.candidate.id, vote.round)
            }
            _ => format!("settled on {}", vote.candidate.id),
        },
        Message::Claim(claim) if claim.established => format!("claim {}, established", claim.epoch),
        Message::Claim(claim) => format!("claim {}", claim.epoch),
        Message::Grant(grant) => format!("grant {}", grant.tenure.epoch),
        Message::Refusal(refusal) => {
            format!("refuse {}; it must be above {}", refusal.tenure.epoch, refusal.accepted)
        }
        Message::Release(release) => {
            let successor = release.successor.map(|id| format!(", to {id}")).unwrap_or_default();
            format!("release {}{successor}", release.tenure.epoch)
        }
        Message::StepDown(request) => match request.successor {
            Successor::Checked(id) => format!("please end {}, for {id}", request.epoch),
            _ => format!("please end {}", request.epoch),
        },
        _ => return None,
    })
}

fn ensemble(voters: &str, guests: &str) -> World {
    let mut world = World::new(voters.parse().unwrap(), guests.parse().unwrap());
    (world.delay, world.jitter, world.narrator) = (ms(1), false, Some(Narrator::default()));
    world.uses_codec = true;
    for host in &mut world.hosts {
        // Epochs are then small numbers.
        (host.wall, host.disk_delay) = (0, ms(2));
    }
    world
}

fn obey(world: &mut World, command: &str) {
    let id = |word: &str| word.parse::<NodeId>().unwrap();
    match command.split(' ').collect::<Vec<_>>()[..] {
        [voters, "voters,", guests, "guests"] => *world = ensemble(voters, guests),
        ["witness", node] => world.host_mut(id(node)).candidacy = Candidacy::Never,
        ["application", "on", node] => {
            world.host_mut(id(node)).candidacy = Candidacy::Campaign;
            let index = world.start_application(id(node));
            world.applications[index].drain = ms(30);
        }
        ["start", "all"] => world.start_all(),
        ["settle"] => {
            world.start_all();
            world.await_leader(LEASE * 2);
            world.run(ms(2_000) - world.now);
            world.narrator.as_mut().unwrap().lines.retain(|(.., words)| words.contains("LEADS"));
        }
        ["run", time] => world.run(ms(time.trim_end_matches("ms").parse().unwrap())),
        ["kill", node] => world.kill(id(node)),
        ["restart", node] => world.restart(id(node)),
        ["freeze", node] => world.freeze(id(node)),
        ["thaw", node] => world.thaw(id(node)),
        ["shut", "down", node] => world.shut_down(id(node)),
        ["cut", a, b] => world.cut(id(a), id(b)),
        ["reelect", "via", via, "to", successor] => world.reelect(id(via), Some(id(successor))),
        ["status"] => {
            for node in
                world.ids().filter(|node| world.host(*node).process.is_some()).collect::<Vec<_>>()
            {
                let line = match world.named_by(node) {
                    Some((leader, epoch)) => format!("{node} says: {leader} leads epoch {epoch}"),
                    None => format!("{node} says: no leader"),
                };
                world.note(line);
            }
        }
        _ => panic!("unknown command: {command}"),
    }
}

#[test]
fn each_story_happens_as_its_file_says() {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("stories");
    let paths: Vec<_> =
        fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!paths.is_empty());
    for path in paths {
        let (expected, mut world, mut told) =
            (fs::read_to_string(&path).unwrap(), ensemble("1", "0"), String::new());
        for line in expected.lines().filter(|line| !line.starts_with("    ")) {
            writeln!(told, "{line}").unwrap();
            if let Some(command) = line.strip_prefix("$ ") {
                obey(&mut world, command);
                world.narrator.as_mut().unwrap().tell(&mut told);
            }
        }
        if std::env::var_os("REWRITE").is_some() {
            fs::write(&path, told).unwrap();
        } else {
            assert!(
                told == expected,
                "{} differs; REWRITE=1 updates it. It is now:\n{told}",
                path.display()
            );
        }
    }
}
