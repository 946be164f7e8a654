//! Life beside ZooKeeper's servers, under random faults.

use crate::protocol::{Message, NodeId, ServerState};

use crate::{in_parallel, ms, network::Path, server::PATIENCE, world::World};

/// The electd nodes are two observers and, if `voter` is one of the five, that voter.
fn ensemble(voter: NodeId) -> World {
    let mut world = World::new(5, 2);
    for host in &mut world.hosts {
        host.is_server = host.voter && host.id != voter;
        host.zoo_cfg = !host.is_server;
        host.zxid = if host.is_server { host.id % 3 } else { 1_000 };
    }
    world.tamper = Some(Box::new(move |sender, message| {
        if let (true, Message::Vote(vote)) = (sender == voter || sender > 5, message) {
            let is_own = vote.candidate.id == sender || vote.candidate.epoch > 1_000;
            assert!(vote.candidate.is_abstention() || !is_own, "{sender} takes part: {vote:?}");
        }
    }));
    world
}

fn established(world: &World) -> Option<(NodeId, i64)> {
    let leaders = world
        .ids()
        .filter_map(|id| Some((id, world.server(id).filter(|server| server.is_established)?)));
    leaders.map(|(id, server)| (id, server.vote.candidate.epoch)).max_by_key(|(_, epoch)| *epoch)
}

#[test]
fn electd_names_only_a_server_that_leads_and_catches_up_once_the_faults_stop() {
    in_parallel("seed", 0..100, |seed| {
        let mut world = ensemble(seed as NodeId % 6);
        world.random.seed(seed);
        world.uses_codec = seed % 4 == 0;
        world.start_all();
        for _ in 0..12 {
            let pause = world.up_to(PATIENCE / 2);
            world.run(pause);
            let [a, b] = [(); 2].map(|()| world.random.i64(1..=7));
            let a = established(&world).filter(|_| world.random.bool()).map_or(a, |(id, _)| id);
            match world.random.u8(..7) {
                0 if a != b => world.cut(a, b),
                1 if a != b => world.set_path(a, b, Path::Broken),
                2 => world.kill(a),
                3 => world.cut_power(a),
                4 => world.freeze(a),
                _ => {
                    world.start(b);
                    world.thaw(b);
                    world.heal();
                }
            }
        }
        world.heal();
        world.start_all();
        world.ids().for_each(|id| world.thaw(id));
        world.run(PATIENCE * 5);

        let leader = established(&world).expect("the servers have no leader");
        for id in world.ids() {
            match world.server(id) {
                Some(server) => assert_ne!(server.vote.state, ServerState::Looking),
                None => assert_eq!(world.named_by(id), Some(leader), "node {id}"),
            }
        }
        world.freeze(leader.0);
        world.run(ms(1_001));
        assert!((6..=7).all(|id| world.named_by(id).is_none()), "a frozen server is still named");
    });
}
