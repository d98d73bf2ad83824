"""The most frequent function words of each language, in lower case."""

_WORDS = {
    "english": """a an and are as at be been but by can do does for from had has have he her his
        how i if in into is it its my not of on or our she that the their then there these they
        this to was we were what when where which who why will with would you your""",
    "german": """aber als am an auch auf aus bei das dass dem den der des die durch ein eine einem
        einen einer eines es für hat ich im in ist kann man mit nach nicht oder sich sie sind um
        und von vor was wenn werden wie wir wird zu zum zur über""",
    "french": """au aux avec ce ces cette comment dans de des du elle en est et il je la le les ne
        nous ou par pas peut pour que qui se sont sur un une vous à être""",
    "spanish": """al como con cómo de del el en es esta este la las lo los más o para por puede
        que qué se son su sus un una y""",
    "italian": """a al alla che come con da dei del della delle di e gli i il in la le lo nel
        nella non o per più può si sono su un una è""",
    "portuguese": """a ao as com como da das de do dos e em mais na no não o os ou para pode por
        que se seu sua são um uma é""",
    "dutch": """aan als bij dat de deze die dit een en er het hoe ik in is je kan met naar niet
        of om ook op te uit van voor wat worden wordt zijn""",
    "swedish": """att av de den det du en ett från för har hur i inte jag kan med och om på som
        till vad är""",
    "danish": """af at de den der det du en er et for fra har hvad hvordan i ikke jeg kan med og om
        på som til""",
    "norwegian": """at av de den det du en er et for fra har hva hvordan i ikke jeg kan med og om
        på som til å""",
    "finnish": "ei että ja jos kuin kun miten mikä mutta myös ole on ovat se sen tai tämä voi",
    "polish": "a co czy dla do i jak jest lub na nie o od oraz po przez się są to w z za że",
    "turkish": "bir bu da de gibi ile için mi nasıl ne olan olarak ve veya çok",
    "indonesian": "adalah akan apa atau dalam dan dari dengan di ini itu ke pada tidak untuk yang",
    "russian": """а без был была были было в во где для до его если же за и из или к как какие
        какой когда кто ли на не но о об от по при с со у что это""",
    "ukrainian": """а але був була в від для до же з за і із його й на не по при та у це що
        як який""",
    "czech": "a ale by do jak jako je jsou k na nebo o od po pro při s se to u v z za že",
    "hungarian": "a az csak de egy ez hogy is már meg mint nem vagy van volt és",
    "romanian": "a al care ce cu cum de din este la mai nu o pe pentru sau se sunt să un în și",
    "catalan": "a al amb com de del dels el els en es i la les més o per que què un una és",
    "arabic": "أن أو إلى التي الذي على عن في كان كم كيف ما ماذا متى مع من هذا هذه هل هو هي",
    "hindi": "इस एक और का कि किस की के कैसे को कौन क्या था थी थे ने पर में यह से है हैं",
}

STOP_WORDS = {language: frozenset(words.split()) for language, words in _WORDS.items()}
