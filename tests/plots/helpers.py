import io


def render_figure(figure):
    """Render the figure, so that any label that cannot be typeset raises."""
    figure.savefig(io.BytesIO(), dpi=30)
    return figure


def get_legend_texts(figure):
    return [text.get_text().strip() for text in figure.legends[0].get_texts()]


def find_artist(panel, text):
    return next(artist for artist in panel.get_children() if artist.get_label() == text)
