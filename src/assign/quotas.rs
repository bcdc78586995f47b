//! How many partitions each member gets from each pool, as a minimum-cost flow.
//!
//! Partitions flow from pools to members. One that stays with its owner costs nothing, and any other costs one. If every
//! member can be given the mean load, rounded down or up, the cheapest such flow is the answer. If not, the flow that
//! falls short shows which members are left with too much. In every even assignment those take their own pools and
//! nothing else, so they and the rest are solved apart.

use std::collections::VecDeque;

/// One member's part in one pool that it subscribes to.
#[derive(Clone, Copy, Debug)]
pub struct Share {
    pub pool: usize,
    pub member: usize,
    pub owned: usize,
    pub quota: usize,
}

/// Sets the quotas, given the size of each pool.
pub fn decide(sizes: &[usize], members: usize, shares: &mut [Share]) {
    let mut nodes = vec![None; sizes.len() + members];
    let mut parts = vec![(0..shares.len()).collect::<Vec<usize>>()];
    while let Some(part) = parts.pop() {
        let mut flow = Flow::new(part.iter().map(|place| &shares[*place]), sizes, &mut nodes);
        let is_even = flow.fill_evenly();
        if is_even {
            part.iter().zip(&flow.edges).for_each(|(place, edge)| shares[*place].quota = edge.flow);
            continue;
        }
        let mut sides = [Vec::new(), Vec::new()];
        for (place, edge) in part.into_iter().zip(&flow.edges) {
            let [pool, member] = [edge.pool, edge.member].map(|node| flow.distance[node] != UNREACHED);
            sides[usize::from(pool)].extend((pool == member).then_some(place));
        }
        parts.extend(sides);
    }
}

/// A path's cost outweighs its number of steps, which keeps the shortest paths free of cycles.
const COST: i64 = 1 << 32;
const UNREACHED: i64 = i64::MAX;

struct Edge {
    pool: usize,
    member: usize,
    owned: usize,
    flow: usize,
}

/// One way along an edge, as far as its present price holds.
struct Step {
    to: usize,
    room: usize,
    length: i64,
}

impl Edge {
    /// From its pool it gives the member more. From its member it gives some back.
    fn step(&self, from: usize) -> Option<Step> {
        let Edge { pool, member, owned, flow } = *self;
        let (to, room, cost) = match from == pool {
            true if flow < owned => (member, owned - flow, 0),
            true => (member, usize::MAX, COST),
            false if flow > owned => (pool, flow - owned, -COST),
            false => (pool, flow, 0),
        };
        (room > 0).then_some(Step { to, room, length: cost + 1 })
    }
}

#[derive(Default)]
struct Node {
    edges: Vec<usize>,
    /// A pool's partitions that nobody has yet.
    supply: usize,
    /// How many more a member may take.
    room: usize,
}

#[derive(Default)]
struct Flow {
    nodes: Vec<Node>,
    members: Vec<usize>,
    edges: Vec<Edge>,
    /// From the nearest pool with a supply.
    distance: Vec<i64>,
}

impl Flow {
    /// `numbers` is scratch space, with a `None` for each pool and each member.
    fn new<'a>(shares: impl Iterator<Item = &'a Share>, sizes: &[usize], numbers: &mut [Option<usize>]) -> Flow {
        let (mut flow, mut numbered) = (Flow::default(), Vec::new());
        for share in shares {
            let [pool, member] = [share.pool, sizes.len() + share.member].map(|id| {
                let node = *numbers[id].get_or_insert_with(|| {
                    flow.members.extend((id >= sizes.len()).then_some(flow.nodes.len()));
                    flow.nodes.push(Node { supply: sizes.get(id).copied().unwrap_or(0), ..Node::default() });
                    numbered.push(id);
                    flow.nodes.len() - 1
                });
                flow.nodes[node].edges.push(flow.edges.len());
                node
            });
            flow.edges.push(Edge { pool, member, owned: share.owned, flow: 0 });
        }
        numbered.into_iter().for_each(|id| numbers[id] = None);
        flow
    }

    /// After a failure, `distance` reaches exactly the pools and members that have too much.
    fn fill_evenly(&mut self) -> bool {
        let total: usize = self.nodes.iter().map(|node| node.supply).sum();
        let Some(mean) = total.checked_div(self.members.len()) else { return true };
        self.fill(mean);
        if self.nodes.iter().any(|node| node.room > 0) {
            return false;
        }
        self.fill(1);
        self.nodes.iter().all(|node| node.supply == 0)
    }

    /// Lets each member take `room` more, along the cheapest paths first. No member's load falls.
    fn fill(&mut self, room: usize) {
        self.members.iter().for_each(|member| self.nodes[*member].room = room);
        loop {
            self.measure();
            let open = self.members.iter().filter(|member| self.nodes[**member].room > 0);
            let nearest = open.map(|member| self.distance[*member]).min().filter(|it| *it != UNREACHED);
            let Some(nearest) = nearest else { return };
            let mut tried = vec![0; self.nodes.len()];
            for source in 0..self.nodes.len() {
                while self.nodes[source].supply > 0 && self.augment(source, nearest.div_euclid(COST), &mut tried) {}
            }
        }
    }

    /// Bellman-Ford with a queue. The flow is the cheapest of its size, so there is no negative cycle.
    fn measure(&mut self) {
        self.distance = self.nodes.iter().map(|node| if node.supply > 0 { 0 } else { UNREACHED }).collect();
        let mut is_queued: Vec<bool> = self.nodes.iter().map(|node| node.supply > 0).collect();
        let mut queue: VecDeque<usize> = (0..self.nodes.len()).filter(|node| is_queued[*node]).collect();
        while let Some(from) = queue.pop_front() {
            is_queued[from] = false;
            for Step { to, length, .. } in self.nodes[from].edges.iter().filter_map(|it| self.edges[*it].step(from)) {
                if self.distance[from] + length < self.distance[to] {
                    self.distance[to] = self.distance[from] + length;
                    queue.extend((!std::mem::replace(&mut is_queued[to], true)).then_some(to));
                }
            }
        }
    }

    /// Sends what fits along one shortest path to a member that has room at this cost. `tried` counts each node's
    /// edges that have led nowhere.
    fn augment(&mut self, source: usize, cost: i64, tried: &mut [usize]) -> bool {
        // Each step's start, edge and room.
        let (mut path, mut at) = (Vec::<(usize, usize, usize)>::new(), source);
        while self.nodes[at].room == 0 || self.distance[at].div_euclid(COST) != cost {
            let Some(&edge) = self.nodes[at].edges.get(tried[at]) else {
                let Some((back, ..)) = path.pop() else { return false };
                (at, tried[back]) = (back, tried[back] + 1);
                continue;
            };
            match self.edges[edge].step(at).filter(|step| self.distance[at] + step.length == self.distance[step.to]) {
                Some(step) => path.push((std::mem::replace(&mut at, step.to), edge, step.room)),
                None => tried[at] += 1,
            }
        }
        let ends = self.nodes[source].supply.min(self.nodes[at].room);
        let amount = path.iter().map(|(.., room)| *room).fold(ends, usize::min);
        for (from, edge, _) in path {
            let edge = &mut self.edges[edge];
            edge.flow = if from == edge.pool { edge.flow + amount } else { edge.flow - amount };
        }
        self.nodes[source].supply -= amount;
        self.nodes[at].room -= amount;
        true
    }
}
