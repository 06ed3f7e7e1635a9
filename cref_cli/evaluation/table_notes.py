"""The explanation of each column of the tables in `tables.py`, as `Table.notes`."""

SUCCESS = {
    "terrain": "The type of obstacle, or the scene.",
    "level": "The obstacle's size. The protocol's training never includes ood (out of distribution).",
    "episodes": "The number of attempts, each on its own course.",
    "success %": "The episodes that reach the end upright and in time, with weight only on the feet.",
    "95% interval": "The Wilson interval of the success rate.",
    "paper": "The paper's success rate, if it has one. Its simulator and its definition of success may differ.",
    "up/down": "The failures whose nearest obstacle is an ascent, and a descent.",
    "failures": "The number of failures for each reason.",
}
SCENE_FAILURES = {
    "scene": "The name of the scene file.",
    "where": "The floor under the path within 0.5 m of the failure: an ascent, a descent, a gap, a turn, or flat.",
    "failures": "The number of episodes that ended there.",
    "along the path (m)": "The horizontal distance from the first waypoint.",
    "reasons": "The number of failures for each reason.",
}
COMPARISON = {"each column": "One policy's success rate. Overall is the mean of the grid's cells."}
VELOCITY_ERRORS = {
    "episode's mean speed": "The absolute difference between an episode's mean forward speed and its mean command.",
    "each step, RMS": "The horizontal velocity minus the command, which includes the oscillation within a stride.",
    "estimator, RMS": "The policy's estimate of its velocity minus the true velocity.",
}
JOINT_LIMITS = {
    "joint": "Each cell has the peak over all episodes, read once a control step. In parentheses is the fraction of "
    "time above 95% of the limit, without each episode's first second.",
    "torque": "The motor's output over its limit. A motor saturates, so the PD demand can be higher than this; "
    "cref mujoco-check measures the demand.",
    "speed": "The joint's speed over its rated speed. An impact can drive a joint past it.",
    "position": "The distance from the center of the joint's range. 100% is a joint stop, which is compliant in "
    "simulation, so more than 100% means that the joint was pressed against it.",
}
GATE = {
    "situation": "Stepped is within 0.3 m of an obstacle, flight has no foot in contact, and risky has a roll or pitch "
    "above 0.20 rad. Flat, support and stable are their opposites.",
    "mean": "The gate's mean, from 0 to 1. A higher value gives the memory more weight.",
    "95% interval": "The interval of the mean, with episodes as the samples.",
    "steps": "The number of control steps in this situation.",
}
TOUCHDOWNS = {
    "touchdowns": "The number of times that a foot landed on a tread.",
    "median (cm)": "The position of the sole's center, from the start of the 30 cm tread.",
    "median abs. deviation (cm)": "The spread of that position. Lower is more repeatable.",
    "riser collisions": "The number of times that a toe, a heel or a shin hit a riser.",
}
FLAT_GAIT = {
    "command": "Forward m/s, left m/s and yaw rad/s.",
    "reached": "The mean velocity of the episodes that stayed upright, in the same units.",
    "upright %": "The episodes that last 30 s without a failure.",
    "asymmetry %": "The difference between the two feet's times in contact, over their mean.",
    "flight %": "The time with neither foot in contact.",
    "steps/s": "Touchdowns per second, of both feet together.",
}
DRIVING = {
    "test": "The stair tests use 15 cm risers. A stop is a zero command in the middle of a flight.",
    "result": "The worst episode's distance, or the percentage of episodes that succeed.",
}
SEEDS = {
    "mean": "The mean of the success rates of the training seeds.",
    "95% interval": "Student's interval of that mean.",
    "std. deviation": "The sample standard deviation over the seeds.",
    "each seed": "Each policy's rate, in the order of the title.",
}
