"""What each column of a comparison's tables means. The HTML report prints these below the tables."""

VARIANTS = {
    "seeds": "The number of finished runs of this variant.",
    "mean": "The mean of those runs' overall success rates.",
    "95% interval": "Student's interval of that mean. It needs two runs.",
    "paper": "The paper's overall rate for this variant.",
}
CLAIMS = {
    "claim": "A statement of the paper, with the unit of its margin.",
    "margin": "The measured difference. The claim is that it is above zero.",
    "noise": "The difference that seeds and sampling alone could produce.",
    "verdict": "held or did not hold if the margin is larger than the noise, and otherwise within noise.",
}
SUCCESS = {
    "stairs, gap, platform": "The success rate at each level. A row named paper gives the paper's for the row above.",
    "MuJoCo": "The passed courses of cref mujoco-check.",
    "overall": "The mean of the twelve cells.",
}
STAIR_FAILURES = {
    "of": "The number of episodes at each level.",
    "easy, medium, hard, ood": "The failures on the way up, then those on the way down.",
}
TOUCHDOWNS = {
    "up, down": "The median absolute deviation of the foot's position along a tread. Lower is more repeatable.",
    "riser collisions": "How many times a foot struck a riser, in both directions.",
}
