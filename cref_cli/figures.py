"""Embeds matplotlib figures in HTML pages."""

import base64
import io

from matplotlib.figure import Figure


def encode_data_url(figure: Figure) -> str:
    """Return `figure` as a PNG data URL."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=130)
    return "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()
