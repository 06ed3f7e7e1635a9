"""The Isaac Gym back end: a client here, and a worker under the user's own Python 3.8."""
