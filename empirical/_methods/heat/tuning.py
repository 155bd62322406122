"""The tuned constants of the estimator. One that serves a single step stands beside that step.

Only ``plateau_steps`` changes what is estimated. The others change the cost and the error bars.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    """Chosen by `benchmarks.coverage` first, and by `benchmarks.speed` second."""

    # The pilot.
    population: int = 128
    """Samples at each level. Fewer place the levels too roughly."""
    plateau_tries: int = 8
    """A sample whose margins are all equal is drawn again this often, to get off the plateau."""
    enough_wrong: float = 0.12
    """The pilot stops when this share of a level is wrong, which shows where the boundary is."""
    near_rivals: int = 3
    """Rivals with a margin of their own. The others share one, which only makes it cautious."""
    acceptance: float = 0.4
    steering: float = 2.5
    """The share of Metropolis moves that should be accepted, and how hard the step size follows."""
    chain_attempts: int = 3
    """Chains that accept under half of that share are run again, up to this many times in all."""
    most_repeats: float = 0.85
    """With more repeated states than this, a level has too few samples to place the next."""
    first_step_size: float = 0.8
    """The first level is wide, so long moves stay inside it. No later step is longer."""
    deepest_share: float = 0.2
    """Levels end where this share of paths hit. More would give near misses heavy weights."""
    most_levels: int = 60
    """This reaches chances of 10⁻³⁶, whose fourth powers are still floats."""
    long_ladder: int = 6
    most_swelling: float = 2.0
    """From this many levels on, a level is left out if a draw would have more than this many
    descendants at it. Otherwise one path in the far tail can cost a thousand evaluations."""
    gradients: int = 96
    """Each can become a shift. On the LeNet, a third as many double the cost of a rare hit."""
    same_face: tuple[float, float] = (0.1, 0.9)
    """Gradients whose cosine is lower than the first value belong to different faces of the
    boundary. Where hits are rare, that limit rises towards the second as the faces get flatter."""
    rare_levels: int = 3
    """Hits are rare if they take this many levels, and tilted draws then get levels of their own.
    With fewer, those levels raise the cost of τ and make heavy weights more common."""
    most_missed: float = 0.02
    """They get none if the pilot seems to have missed more than this share of the faces."""
    face_samples: int = 384
    """The pilot then takes gradients at this many more samples, to find those faces."""
    few_gradients: int = 6
    """Where hits are rare, a face with fewer gradients than this also uses the spare ones."""
    sharpness: tuple[float, float] = (2.0, 6.0)
    """A gradient is averaged with the others, weighted by their cosines to this power. The second
    value is for rare hits."""
    same_shift: float = 0.98
    """Shifts whose cosine is higher than this are merged."""
    refit_samples: int = 256
    """Where tilted draws get levels, the shifts are fitted again to this many tilted draws. The
    `gradients` are taken at those with the lowest scores. A further round saved nothing."""
    regression_dim: int = 256
    """Without gradients a direction costs 3n evaluations, which past this n saves nothing."""
    flat_share: float = 0.25
    """A rival's margin counts as flat if more than this share of the first draws do not move it."""
    flat_stretch: float = 4.0
    """A flat margin's scale comes from draws this many times as long, which reach rare errors."""
    dives: int = 16
    dive_depth: int = 8
    """These paths are halved this often to fit the gauge, which gives its scale to about 7%."""
    plateau_share: float = 0.25
    """If more of the shortest moves than this leave the margin as it was, it is a step function."""
    halvings: int = 6
    jump_share: float = 0.4
    """A margin jumps if its change across the boundary, after so many halvings of the segment, is
    still this share of what it was. A cube root, which is steep but continuous, keeps a quarter."""
    plateau_steps: int = 128
    """A step function gives no sign of a brief crossing, so it is measured on this walk."""
    early_time: float = 1 / 8
    early_ratio: float = 1.7
    """Paths hit early if the clearance at that time is under this multiple of the one at the end.
    On a plane the multiple is 2.8, which the pilot measures to about 11%."""
    safe_clearance: float = 6.0
    """With this clearance, early hits are rarer than any volume that can be asked for."""
    haste: float = 16.0
    """Where paths hit early, the margin is guessed to gather variance 1 + this times as fast at
    the start as at the end."""
    low_dimension: int = 16
    """Up to this n the ball is always sampled on its own. An endpoint lies so far from its partner
    that its margin says nothing of small islands inside the ball."""
    least_overlap: float = 0.15
    """Restarts estimate μ if this share of the wrong endpoints have a wrong partner in the ball."""

    # The proposal.
    tilted_share: float = 0.6
    tilted_share_levels: float = 5.0
    """The share of tilted draws with no levels, and the levels at which it is half of that.

    The rarer the hits, the likelier it is that the pilot has missed a part of the error set.
    """

    share_with_levels: float = 0.85
    """Tilted draws that have levels of their own spread beyond the shifts, and get this share."""
    enough_tilted_wrong: float = 0.25
    """Their levels end where this share of the samples is wrong. At 0.4 a rare hit on the LeNet
    costs less, but flat faces get a level too, and ψ's intervals there cover only 93%."""
    slope: float = 0.7
    """The score is the margin plus this times log(q/φ), divided by the shifts' mean length. At 1
    the two parts of the score would cancel on a plane."""
    family_growth: float = 0.5
    """After L levels, a family's wrong endpoints are worth about (1 + this × L)² times fewer
    independent ones."""
    shortening: float = 0.4
    """A shift stops this far short of the boundary, for the paths that hit and turn back."""
    proven_share: float = 0.65
    most_tilted: float = 0.9
    """Once tilted draws have given the first share of an estimate, theirs rises to the second."""

    # The search.
    sure_chance: float = 0.08
    """On a path of the usual weight, an interval with this chance of a crossing is always split."""
    caution: float = 0.55
    """Priority is the chance to this power. More is cheaper, and less makes heavy weights rarer."""
    most_stake: tuple[float, float] = (1.5, 4.0)
    """A heavy path gets at most this many times the usual priority; far paths are all heavy. The
    second value is for points with long shifts."""
    light_weight: float = 0.5
    """A hit with less than this share of the usual weight is followed up only now and then."""
    heavy_weight: float = 1.6
    likely_chance: tuple[float, float] = (0.04, 0.002)
    most_bridges: tuple[int, int] = (6, 16)
    """An endpoint with this many times the usual weight, and this chance of a hit, gets more paths
    to it, up to this many. That keeps heavy weights out of the sample. The second values are for
    points with long shifts."""
    blind_power: float = 0.4
    """Without a gauge, priority is the duration to this power. At ½ the weights were too skewed."""
    blur: float = 0.8
    """An interval is split nearer its more dangerous end. This keeps the split off that end."""
    least_fraction: float = 0.1
    """Each part of an interval gets this share of its variance, so a poor guess costs little."""
    audit_share: float = 0.005
    audit_duration: float = 0.25
    """This share of the paths is split down to this duration, whatever the guess says."""

    # The restarts.
    pairs: float = 10.0
    """Mirrored pairs for a hit of the usual weight. They cost about half as much as the hit did."""
    loose_pairs: float = 4.0
    """This replaces `pairs` where `fewest_hits` alone meets ``rtol``, unless paths hit early."""
    most_restart_stake: float = 10.0
    """A heavy hit gets at most this many times the usual pairs. More would not help, because
    its own weight then dominates the error."""
    outward_discount: float = 0.3
    """A move along the ray that should lead away from the boundary counts this much."""
    least_ball_chances: tuple[float, float] = (0.01, 0.1)
    """At right and at wrong endpoints. These bound the weight of a surprise."""

    # The audit.
    unlikely: tuple[float, ...] = (1e-2, 1e-3, 1e-4)
    audit_excess: float = 10.0
    audit_level: float = 1e-4
    """The guess is contradicted if hits in intervals that it called this unlikely are this many
    times too common, at this level of significance. A milder misfit only costs evaluations."""
    located_share: float = 0.5
    """Without restarts, this share of the first wrong endpoints is still traced to its hit."""
    leap: float = 40.0
    """A path that turns wrong from this many standard deviations away has met a jump."""
    second_scale: float = 2.0
    second_freedom: float = 2.0
    """After a contradiction, distances are divided by this, and the guess gets heavy tails. An
    uneven margin gets both from the start."""

    # Stopping.
    first_draws: int = 400
    draws_a_level: int = 100
    """The least sample. Subset simulation alone then has about ten families at its last level."""
    fewest_hits: float = 45.0
    """With fewer effective hits the samples are too skewed for 95% intervals to hold."""
    loosest_rtol: float = 0.2
    """Above this the least number of hits falls, for a quick look at a large model."""
    hits_to_learn: float = 8.0
    """Fewer hits than this say nothing of the usual weight, or of ψ."""
    first_price: float = 30.0
    price_margin: float = 1.5
    """A draw's guessed cost, and the room left for a wave to cost more and still fit the budget."""
    least_volume: float = 1e-9
    """In `measure` the pilot gives up at this chance, well below the least volume allowed."""
    slack: float = 4.0
    """The errors of ψ and μ, which largely cancel in τ, may be this many times ``rtol``."""
    growth: tuple[float, float] = (1.15, 3.0)
    """Few looks keep stopping from favouring a lucky error; the cap keeps a fluke from costing."""
    rare_growth: float = 1.7
    """The cap where tilted draws have levels. Heavy families are commoner there, and after one of
    them the effective hits grow faster than the sample, so the shortfall overstates the need."""
    unseen_volume: float = 5e-5
    """`measure` gives up on a ball in which nothing was wrong once μ is shown to be below this."""

    # The radius search.
    calm_rays: int = 8
    """Enough to see whether a ball is so small that the margin barely moves in it."""
    sweep_rays: int = 24
    """Enough to see a few per cent of the ball wrong, which is where the descent starts."""
    wrong_rays: float = 4.0
    most_sweep_rays: int = 1000
    """A second sweep expects this many wrong rays at the wanted volume, up to this many rays."""
    dip_clearance: float = 3.5
    """Where the clearance dips below this, the sweep looks again with twice those rays."""
    first_slope: float = 4.0
    steepening: float = 1.4
    """A first guess at d log μ / d log r, and the factor by which it rises at the next level."""
    rays_a_level: int = 120
    fewest_rays: int = 256
    """The rays grow with the number of levels, which keeps the error of log μ near 0.3."""
    deep_levels: float = 7.0
    """Past this many levels the rays grow faster, or that error is 0.44 on the LeNet at 10⁻⁶."""
    volume_tolerance: float = 1.75
    """A radius is given up when μ is clearly more than this factor from the wanted volume."""
    volume_gap: float = 0.06
    """The factor is also at most 1 + this over the volume. μ levels off as the radius grows, so
    at large volumes the whole factor would let any radius pass."""
    radius_attempts: int = 6
    """Corrections converge in two or three attempts if the volume exists."""
    radius_searches: int = 3
    """A search can end at a small error set that never fills the volume, and so can the next."""

    # Means over the first hits
    hit_groups: int = 32
    """The independent groups of draws, whose spread gives the errors."""
    fewest_mean_hits: int = 128
    """Four effective hits a group keep that spread steady."""
    normal_slack: float = 2.0
    """The mean normal's error has a length of at most this times rtol."""
    probe_size: float = 0.02
    """Moves of so many σ find a normal without gradients. A boundary is flat at that size."""
    fewest_probes: int = 8
    """Pairs of those moves at a hit, or n if that is more, so that they add little variance."""
    thin_share: float = 0.05
    """A hit within this share of its length from the front of a wall is taken to have come through
    that front. A hit is seen up to about 0.1σ past the boundary, which lies some 2σ away."""
    level_probes: int = 16
    level_probe_size: float = 0.25
    missed_slope: float = 0.1
    """So many pairs of moves, of so many σ, go along the coordinates whose slopes are always 0.
    Gradients are not used if the moves show a slope of this share of their length."""
    floor_times: int = 16
    """Times at which γ is found. They give the endpoint floor to 0.1% on the exact shapes."""
    floor_pairs: int = 2
    """Mirrored pairs of endpoints from a hit, at each of those times."""


TUNING = Tuning()
