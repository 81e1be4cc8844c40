from ._answer import summary as summary
from ._blocks import Plot as Plot
from ._compare import compare_sections as compare_sections, ratios as ratios, table as table
from ._contents import sections as sections, title as title
from ._page import named_plots as named_plots, write_page as write_page
from ._workspace import workspace_sections as workspace_sections
from ._workspace_text import workspace_summary as workspace_summary
